"""Run the checks, and print what they found."""

import time
from collections.abc import Sequence
from pathlib import Path

from apportion.commands.check.findings import CheckedResource, Finding
from apportion.commands.check.jobs import bidding_jobs, check_jobs, jobs_to_come
from apportion.commands.check.live import check_pool
from apportion.commands.check.offline import check_offline
from apportion.commands.check.view import report
from apportion.inputs.cluster_view import ClusterView
from apportion.inputs.manifests import read_documents
from apportion.inputs.templates import pod_sizes
from apportion.inputs.validation import declared
from apportion.terminal import console
from apportion_controller.kube.client import Kube, own_namespace
from apportion_models.domain.problems import Problem
from apportion_models.domain.reasons import Reason
from apportion_models.errors import InputError


def run_check(
    files: Sequence[str], kubeconfig: Path | None, namespace: str | None, url: str | None, offline: bool, as_json: bool
) -> None:
    if offline and (url or not files):
        raise InputError("--offline checks files alone. Name a FILE, and leave --prometheus out.")
    documents, kube = read_documents(files), None
    try:
        kube = None if offline else Kube(kubeconfig)
    except InputError:
        if kubeconfig or url or not files:
            raise
        console(stderr=True).print("There is no kubeconfig, so only the files are checked.")
    default_namespace = namespace or (own_namespace(kubeconfig) if kube else "default")
    manifests, faults = declared(documents, default_namespace)
    bodies = jobs_to_come(kube, namespace) if kube and not files else (document.body for document in documents)
    jobs = bidding_jobs(bodies, default_namespace)
    if files and not (manifests or faults or jobs):
        raise InputError("The files hold none of Apportion's resources. `apportion import` converts HPAs to them.")

    subjects = [CheckedResource(where, [Finding("error", Reason.INVALID_SPEC, fault)]) for where, fault in faults]
    # The cluster's copy of a faulty resource would be checked in its place, and might pass.
    if kube is None or faults or (files and not any(found.kind == "ManagedApp" for found in manifests)):
        subjects += check_offline(manifests, time.time(), pod_sizes(documents, default_namespace))
    else:
        cluster, now = ClusterView(kube, manifests, namespace, url), time.time()
        for name, pool in cluster.pools():
            if isinstance(pool, Problem):
                subjects.append(CheckedResource(f"CapacityPool {name}", [Finding("error", pool.reason, pool.message)]))
            else:
                subjects += check_pool(cluster, pool, now)
    report([*subjects, *check_jobs(jobs, manifests, kube)], as_json)
