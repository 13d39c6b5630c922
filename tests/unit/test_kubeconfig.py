"""Where the operator and the commands look for their login. Nothing here connects to a server."""

import pytest
import yaml

from apportion_controller.kube import client
from apportion_models.errors import InputError


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Writes a kubeconfig, whose token and namespace are `name`, in a home and a pod of the test's own."""
    monkeypatch.setenv("HOME", str(tmp_path))
    for variable in ("KUBECONFIG", "KUBERNETES_SERVICE_HOST", "KUBERNETES_SERVICE_PORT"):
        monkeypatch.delenv(variable, raising=False)
    (tmp_path / ".kube").mkdir()
    (tmp_path / "namespace").write_text("pod\n")
    monkeypatch.setattr(client, "_POD_NAMESPACE", tmp_path / "namespace")

    def write(name, file):
        document = {
            "clusters": [{"name": "test", "cluster": {"server": "http://127.0.0.1"}}],
            "users": [{"name": "test", "user": {"token": name}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test", "namespace": name}}],
            "current-context": "test",
        }
        (tmp_path / file).write_text(yaml.safe_dump(document))
        return tmp_path / file

    return write


def test_the_login_and_the_namespace_come_from_the_same_place(write, monkeypatch):
    def found(given=None):
        return list(client.load_configuration(given).api_key.values()), client.own_namespace(given)

    write("home", ".kube/config")
    assert found() == (["Bearer home"], "home")

    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    assert client.own_namespace(None) == "pod"
    with pytest.raises(InputError, match="the pod's ServiceAccount"):  # Without a port, it reads no token.
        client.load_configuration(None)

    monkeypatch.setenv("KUBECONFIG", str(write("variable", "variable.yaml")))
    assert found() == (["Bearer variable"], "variable")
    assert found(write("given", "given.yaml")) == (["Bearer given"], "given")
