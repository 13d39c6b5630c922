"""Every reader refuses a file beyond a stated limit, and names the limit."""

import io
import json
import os
import sys
from pathlib import Path

import pytest

from apportion.inputs import manifests
from apportion.inputs.manifests import read_documents
from apportion_controller.kube.client import load_configuration
from apportion_loadgen.endpoints import job_creator
from apportion_loadgen.jobs.stream import read_stream
from apportion_loadgen.simulator.scenario_reader import read_scenario
from apportion_loadgen.traces.files import read_trace
from apportion_models.errors import InputError
from apportion_models.file_limits import MAX_DEPTH

YAML_READERS = {
    "manifests": lambda path: read_documents([str(path)]),
    "scenario": read_scenario,
    "kubeconfig": load_configuration,
    "the load tools' kubeconfig": job_creator,
}
READERS = YAML_READERS | {"trace": read_trace, "jobs": read_stream}


def chain(levels, width, pattern="[{}]"):
    lines = [f"x{n + 1}: &a{n + 1} " + pattern.format(",".join([f"*a{n}"] * width)) for n in range(levels)]
    return "\n".join(["x0: &a0 {kind: ConfigMap}", *lines])


BEYOND = {
    "an alias within itself": ("&a [*a]", "200 levels"),
    "a merge with itself": ("a: &a {<<: *a}", "200 levels"),
    "aliases of aliases": (chain(7, 9), "1,000,000 values"),
    "merges of merges": (chain(7, 9, "{{<<: [{}]}}"), "1,000,000 values"),
    "aliases of a long text": (f"a: &a {'x' * 50_000}\nb: [{'*a,' * 2001}]", "0 MB"),
    "depth by aliases": (chain(300, 1), "200 levels"),
    "deep JSON": ("[" * 2000 + "]" * 2000, "200 levels"),
    "JSON that is a little too deep": ('{"a":' * 201 + "1" + "}" * 201, "200 levels"),
    "deep brackets": ("a: " + "[" * 20_000, "200 levels"),
    "deep blocks": ("- " * 20_000 + "a", "200 levels"),
}


@pytest.mark.parametrize("reader", YAML_READERS)
@pytest.mark.parametrize("fault", BEYOND)
def test_nesting_and_aliases_are_limited(tmp_path, reader, fault):
    text, limit = BEYOND[fault]
    (path := tmp_path / "in.yaml").write_text(text)
    with pytest.raises(InputError, match=f"limit of .*{limit}"):
        YAML_READERS[reader](path)


@pytest.mark.parametrize("depth", [201, 2000])
def test_a_traces_nesting_is_limited(tmp_path, depth):
    (path := tmp_path / "in.json").write_text("[" * depth + "]" * depth)
    with pytest.raises(InputError, match="limit of 200 levels"):
        read_trace(path)


def test_nesting_is_limited_among_no_break_spaces(tmp_path):
    (path := tmp_path / "in.yaml").write_text("a:\xa0" + "[" * 20_000)
    with pytest.raises(InputError, match="limit of 200 levels"):
        read_documents([str(path)])


@pytest.mark.parametrize("reader", READERS)
def test_a_file_without_an_end_is_refused(reader):
    with pytest.raises(InputError, match=r"limit of \d+ MB"):
        READERS[reader](Path("/dev/zero"))


def test_standard_input_and_files_share_one_limit(tmp_path, monkeypatch):
    text = f"kind: {'a' * 600_000}"
    monkeypatch.setattr(manifests, "MAX_MANIFEST_BYTES", 1_000_000)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(text.encode())))
    (path := tmp_path / "in.yaml").write_text(text)
    with pytest.raises(InputError, match=r"standard input: .* limit of 1 MB"):
        read_documents([str(path), "-"])


@pytest.mark.parametrize("start", ["", "# YAML\n"])
def test_the_number_of_values_is_limited(tmp_path, monkeypatch, start):
    monkeypatch.setattr(manifests, "MAX_MANIFEST_BYTES", 10_000)
    (path := tmp_path / "in.yaml").write_text(start + json.dumps([{}] * 1000))
    with pytest.raises(InputError, match="limit of 1,000 values"):
        read_documents([str(path)])


@pytest.mark.parametrize("start", ["", "# YAML\n"])
def test_the_deepest_file_that_is_allowed_is_read(tmp_path, start):
    (path := tmp_path / "in.yaml").write_text(start + '{"kind":' * MAX_DEPTH + "1" + "}" * MAX_DEPTH)
    assert len(read_documents([str(path)])) == 1


def test_ordinary_aliases_are_read(tmp_path):
    (path := tmp_path / "in.yaml").write_text("items:\n- &web {kind: Service}\n- {<<: *web, spec: {}}")
    assert [document.body["kind"] for document in read_documents([str(path)])] == ["Service"] * 2


def kubeconfig(user, cluster=None):
    return json.dumps(
        {
            "clusters": [{"name": "test", "cluster": {"server": "https://127.0.0.1"} | (cluster or {})}],
            "users": [{"name": "test", "user": user}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "current-context": "test",
        }
    )


@pytest.mark.parametrize("name", ["large", "/dev/zero"])
@pytest.mark.parametrize("key", ["tokenFile", "client-key", "client-certificate", "certificate-authority"])
def test_the_files_that_a_kubeconfig_names_are_limited(tmp_path, key, name):
    (tmp_path / "large").touch()
    os.truncate(tmp_path / "large", 10_000_001)
    (path := tmp_path / "config").write_text(kubeconfig({key: name}, {key: name}))
    with pytest.raises(InputError, match=f"{name} .* limit of 10 MB"):
        load_configuration(path)


def test_a_kubeconfig_may_come_through_a_pipe():
    source, sink = os.pipe()
    with os.fdopen(source, "rb"), os.fdopen(sink, "w") as pipe:
        pipe.write(kubeconfig({"token": "piped"}))
        pipe.close()
        assert list(load_configuration(Path(f"/dev/fd/{source}")).api_key.values()) == ["Bearer piped"]
