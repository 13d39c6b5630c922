"""The chaos benchmark reports zeros, so its judge must be shown to notice."""

from chaos_parts.witness import Witness


def test_the_witness_tells_an_overdraw_from_a_grant_after_a_release():
    def thing(name, **fields):
        return {"metadata": {"name": name, "labels": {"app": "a"}} | fields.pop("metadata", {}), **fields}

    leaving = thing("pod", metadata={"deletionTimestamp": "now"})
    changes = [
        ("nodes", "LISTED", thing("node", status={"allocatable": {"cpu": "2"}})),
        ("pods", "LISTED", leaving),
        *(("deployments", "MODIFIED", thing("b", spec={"replicas": count})) for count in (0, 2, 1)),
        ("pods", "DELETED", leaving),
        ("deployments", "MODIFIED", thing("b", spec={"replicas": 2})),
    ]
    witness = object.__new__(Witness)
    witness._changes = [(version, 0, kind, change, [body]) for version, (kind, change, body) in enumerate(changes)][
        ::-1
    ]
    assert [(write.after, write.overdraws) for write in witness.writes()] == [(2, True), (1, False), (2, False)]
