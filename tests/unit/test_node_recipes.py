"""The recipes for node autoscalers."""

import pytest

from support.command import apportion
from support.recipes import RECIPES


@pytest.mark.parametrize("name", ["karpenter.yaml", "cluster-autoscaler.yaml"])
def test_their_pools_are_valid(name):
    apportion("check", "--offline", RECIPES / name)
