"""The operator's clock is set back while a workload rejects its writes."""

import pytest

from support.stepped import WINDOW_TICKS


@pytest.mark.slow
def test_a_rejected_write_is_tried_again_after_a_window_although_the_clock_stepped_back(team):
    team.operator.install("rbac.readOnly=true")
    team.pool(9)
    team.batch_app("app", 1, up_to=2)
    team.wait_for_reason("app", "ScaleFailed")
    team.operator.now -= 3600

    account = f"{team.operator.release}:{team.operator.release}"
    team.kubectl("create", "rolebinding", "scaler", "--clusterrole=edit", f"--serviceaccount={account}")
    team.ticks(5 * WINDOW_TICKS)
    assert team.replicas("app") == 2
