"""Check what an app's CPU use or its query of demand gives."""

import math
from dataclasses import replace

from apportion.commands.check.browser import Browser, label_with
from apportion.commands.check.findings import CheckedResource
from apportion.commands.check.penalties import check_penalty_for_need
from apportion_models.domain.observation import App
from apportion_models.domain.problems import Explanation, Problem
from apportion_models.domain.reasons import Reason
from apportion_models.kinds.demand.cpu_queries import CPU_SECONDS
from apportion_models.kinds.demand.cpu_source import NAMESPACE_LABEL, CpuSource
from apportion_models.kinds.demand.kind import DemandTrustRule
from apportion_models.kinds.demand.query_source import DemandQuerySource
from apportion_models.kinds.demand.reading import demand_reading
from apportion_models.kinds.promql import POD_LABEL, one_of, selector


def check_demand(subject: CheckedResource, browser: Browser, app: App, source: CpuSource | DemandQuerySource) -> None:
    """`app` has its reading, or its problem."""
    unseen = app.problem if app.problem and app.problem.reason == Reason.NO_DATA else None
    if unseen and isinstance(source, CpuSource) and (mend := _other_labels(browser, source)):
        subject.add("error", replace(unseen, message=f"No series of the app's pods for {source.series}. {mend}"))
    if (reading := demand_reading(app)) is None:
        return
    if flaw := reading.flaw():
        subject.add("error", Problem(Reason.INVALID_DATA, f"Its metrics cannot be right: {flaw}."))
        return
    if isinstance(source, DemandQuerySource) and not browser.ask(source.queries["demand"]):
        message = f"No series for {source.queries['demand']}, which is read as no demand. Is that query right?"
        subject.add("warning", Problem(Reason.NO_DATA, message))
    replicas, most = app.workload.replicas, app.spec.max_replicas
    subject.add(
        "note", Explanation(Reason.READING, f"A demand of {reading.replicas:,.1f} replicas. It has {replicas}.")
    )
    subject.add("warning", DemandTrustRule().assess(app))
    if reading.replicas > most:
        message = f"Its demand is above its maxReplicas of {most}. Raise that, or check what one replica should carry."
        subject.add("warning", Problem(Reason.OBJECTIVE_MISSED, message))
    check_penalty_for_need(subject, browser, app, min(math.ceil(reading.replicas), most))


def _other_labels(browser: Browser, source: CpuSource) -> str | None:
    """What the pods' series have in place of the labels that the app asks for."""
    if not (pods := [pod.name for pod in browser.member.pods]):
        return None
    found, metrics = browser.series(selector(CPU_SECONDS, [one_of(POD_LABEL, pods)])), browser.app.spec.metrics
    assert metrics is not None
    asked = metrics.namespace_label or NAMESPACE_LABEL
    if (label := label_with(found, browser.app.namespace, asked)) is None:
        return None
    if label != asked:
        return f"Set spec.metrics.namespaceLabel to {label}."
    pairs = {pair for labels in found for pair in labels.items()}
    wrong = [name for name, value in (metrics.match_labels or {}).items() if (name, value) not in pairs]
    return f"Their series differ from spec.metrics.matchLabels in {', '.join(wrong)}." if wrong else None
