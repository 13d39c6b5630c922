"""The stand-in for the kubelets, against the real control plane."""

import json

import pytest

from apportion_loadgen.workloads import batch_container, workload


@pytest.mark.slow
def test_a_node_and_a_pod_that_were_given_up_report_again(local):
    def give_up(target, status):
        patch = json.dumps({"status": {"conditions": [{"type": "Ready", "status": status}]}})
        body = json.loads(
            local.kubectl("-n", "given-up", "patch", target, "--subresource=status", "-p", patch, "-ojson")
        )
        assert {c["type"]: c["status"] for c in body["status"]["conditions"]}["Ready"] == status

    def wait(*what):
        local.kubectl("-n", "given-up", "wait", *what, "--timeout=100s")

    local.kubectl("create", "namespace", "given-up")
    local.apply([workload("given-up", "app", 1, batch_container())])
    wait("--for=condition=Available", "deploy/app")
    pod = local.kubectl("-n", "given-up", "get", "pods", "-oname").strip()
    for target, status in ((pod, "False"), ("node/worker-b", "Unknown")):
        give_up(target, status)
        wait("--for=condition=Ready", target)
    local.kubectl("delete", "namespace", "given-up", "--wait=false")
