"""The live tests and the chaos benchmark report no overdraw, so their judge must be shown to notice one."""

import pytest

from support.history import Change, scalings


def thing(name, **fields):
    return {"metadata": {"name": name, "labels": {"app": "a"}} | fields.pop("metadata", {}), **fields}


LEAVING = thing("pod", metadata={"deletionTimestamp": "now"})


@pytest.mark.parametrize(
    "release", [("DELETED", LEAVING), ("MODIFIED", LEAVING | {"status": {"phase": "Failed"}})], ids=["gone", "ended"]
)
def test_an_overdraw_is_told_from_a_grant_after_a_release(release):
    events = [
        ("nodes", "LISTED", thing("node", status={"allocatable": {"cpu": "2"}})),
        ("pods", "LISTED", LEAVING),
        *(("deploy", "MODIFIED", thing("b", spec={"replicas": count})) for count in (0, 2, 1)),
        ("pods", *release),
        ("deploy", "MODIFIED", thing("b", spec={"replicas": 2})),
    ]
    changes = [Change(version, 0, kind, event, [body]) for version, (kind, event, body) in enumerate(events)]
    assert [(found.after, found.overdraws) for found in scalings(changes)] == [(2, True), (1, False), (2, False)]
