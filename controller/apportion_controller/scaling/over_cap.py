"""Name the teams that ask for more than their cap. The pool does not count the excess, so nothing else shows it."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from apportion_controller.capacity.jobs import JobHoldings
from apportion_controller.scaling.observe import PoolView
from apportion_models.domain.problems import Problem
from apportion_models.domain.reasons import Reason
from apportion_models.units import Resources, format_amount

MAX_NAMED_NAMESPACES = 5


def over_cap(view: PoolView, jobs: JobHoldings) -> Problem | None:
    caps = dict(jobs.caps)
    asked: defaultdict[str, dict[str, Resources]] = defaultdict(dict)
    for member in view.members:
        app, template = member.app, member.target and member.target.template
        if cap := app.tenant.max_resources:
            replica = Counter(app.workload.size) | Counter(template.size if template else {})
            caps[app.namespace] = cap
            asked[app.namespace][f"ManagedApp {app.name}"] = {
                name: app.workload.replicas * replica[name] + max(app.workload.extra.get(name, 0), 0) for name in cap
            }
    for (namespace, job), size in jobs.asked.items():
        asked[namespace][f"Job {job}"] = size
    sentences = [text for name in sorted(asked) for text in _excesses(name, caps.get(name, {}), asked[name])]
    if not sentences:
        return None
    more = ["So do others."] * (len(sentences) > MAX_NAMED_NAMESPACES)
    ending = "The excess is not taken from any other team's share."
    return Problem(Reason.OVER_CAP, " ".join([*sentences[:MAX_NAMED_NAMESPACES], *more, ending]))


def _excesses(namespace: str, cap: Resources, asked: dict[str, Resources]) -> Iterator[str]:
    for name, limit in cap.items():
        amounts = {title: size.get(name, 0) for title, size in sorted(asked.items())}
        if sum(amounts.values()) > limit:
            most = max(amounts, key=amounts.__getitem__)
            limit_text = format_amount(name, limit)
            yield f"Namespace {namespace} asks for more {name} than its cap of {limit_text}, most of it for {most}."
