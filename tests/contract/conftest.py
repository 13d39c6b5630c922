import pytest

from support.cluster import ROOT


@pytest.fixture(scope="session")
def api(local):
    """The local cluster with the CRDs. These tests store nothing in it that an operator would act on."""
    local.kubectl("apply", "--server-side", "-f", ROOT / "crds")
    local.kubectl("wait", "--for=condition=Established", "crd", "--all")
    return local
