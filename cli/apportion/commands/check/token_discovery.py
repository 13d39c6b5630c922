"""Find a model server's series, whatever the app's `metrics` block says."""

from collections.abc import Iterator, Sequence
from difflib import get_close_matches

from apportion.commands.check.browser import Browser, Labels, changed, label_with
from apportion.commands.check.discovery import MAX_LISTED, Miss
from apportion_models.domain.observation import App
from apportion_models.domain.problems import Explanation
from apportion_models.domain.reasons import Reason
from apportion_models.domain.sla import Sla
from apportion_models.kinds.promql import EXPORTED, POD_LABEL, Matcher, selector
from apportion_models.kinds.requests.family import both_spellings
from apportion_models.kinds.requests.queries import pods_matcher
from apportion_models.kinds.tokens.presets import server_of
from apportion_models.specs.app import TOKEN_PRESETS, ManagedAppSpec, Metrics, PresetName

_ADD_TOKEN_OBJECTIVES = (
    "With only a plain latency curve, a long prompt counts like a short one, and the app may get several times the "
    "replicas that it needs. In spec.slaRefs, name SLACurves with the signals TimeToFirstToken and InterTokenLatency."
)


def plain_curves_only(spec: ManagedAppSpec, objectives: Sequence[Sla]) -> Explanation | None:
    """Advice for an app that has a model server's preset, and is scaled as if it served ordinary requests."""
    if not (spec.metrics and spec.metrics.preset in TOKEN_PRESETS):
        return None
    plain = not any(sla.judges_tokens or sla.is_batch for sla in objectives)
    return Explanation(Reason.SUGGESTED_OBJECTIVE, _ADD_TOKEN_OBJECTIVES) if plain else None


def token_objectives_advice(browser: Browser, app: App) -> Explanation | None:
    """For an app of requests, by its preset or by what its pods report."""
    if advice := plain_curves_only(app.spec, app.objectives):
        return advice
    if preset := next((preset for preset in TOKEN_PRESETS if _own_series(browser, preset)), None):
        message = f"Its pods are model servers, which the preset {preset} reads. {_ADD_TOKEN_OBJECTIVES}"
        return Explanation(Reason.SUGGESTED_OBJECTIVE, message)
    return None


def server_miss(browser: Browser, metrics: Metrics | None) -> Miss | None:
    """Why a block finds none of a model server's series. None if it finds them, or if nothing shows why not."""
    own = metrics if metrics and metrics.preset in TOKEN_PRESETS else None
    presets = sorted(TOKEN_PRESETS, key=lambda preset: not own or preset != own.preset)
    for preset in presets:
        if found := _own_series(browser, preset):
            return _mended(browser, own, preset, found)
    return next((Miss(hint) for preset in presets for hint in _other_pods(browser, preset)), None)


def _series(browser: Browser, preset: PresetName, choices: Sequence[Matcher]) -> list[Labels]:
    """Those of a metric that every server has, if they pass any of these matchers."""
    names = [server_of(preset, underscored).running.names[0] for underscored in (False, True)]
    return browser.series(" or ".join(selector(name, [matcher]) for name in names for matcher in choices))


def _own_series(browser: Browser, preset: PresetName) -> list[Labels]:
    app = browser.app
    pods = [pods_matcher(app.spec.scale_target_ref, label) for label in both_spellings(POD_LABEL)]
    return [labels for labels in _series(browser, preset, pods) if app.namespace in labels.values()]


def _mended(browser: Browser, metrics: Metrics | None, preset: PresetName, found: Sequence[Labels]) -> Miss | None:
    fields: dict[str, object] = {}
    causes = []
    if not metrics or metrics.preset != preset:
        fields["preset"] = preset
        causes.append(f"Its pods are read by the preset {preset}.")
    if metrics and metrics.reported_as not in (None, browser.app.spec.scale_target_ref.name):
        fields["reportedAs"] = None
        causes.append("Its pods are named after the workload, so remove spec.metrics.reportedAs.")
    chosen = metrics.namespace_label if metrics else None
    asked = chosen or browser.pool.prometheus.namespace_label
    label = label_with(found, browser.app.namespace, asked)
    if asked and label != asked and (chosen or label != EXPORTED + asked):
        fields["namespaceLabel"] = label
        causes.append(f"The series have the namespace in {label}.")
    pairs, narrowing = {pair for labels in found for pair in labels.items()}, (metrics and metrics.match_labels) or {}
    if wrong := [name for name, value in narrowing.items() if (name, value) not in pairs]:
        fields["matchLabels"] = {name: value for name, value in narrowing.items() if name not in wrong} or None
        causes.append(f"Its pods' series differ from spec.metrics.matchLabels in {', '.join(wrong)}.")
    return Miss(" ".join(causes), changed(metrics, **fields)) if fields else None


def _other_pods(browser: Browser, preset: PresetName) -> Iterator[str]:
    app, label = browser.app, browser.pool.prometheus.namespace_label
    if not label:
        return
    found = _series(browser, preset, [Matcher(name, app.namespace, "=") for name in both_spellings(label)])
    pods = {labels[name] for labels in found for name in both_spellings(POD_LABEL) if name in labels}
    if pods:
        listed = ", ".join(get_close_matches(app.spec.scale_target_ref.name, sorted(pods), MAX_LISTED, cutoff=0))
        yield (
            f"In this namespace the preset {preset} finds only these pods: {listed}. If they are this app's, set "
            "spec.metrics.reportedAs to the start of their names."
        )
    elif found:
        yield f"The series of {preset} have no label {POD_LABEL}. Have the scrape add it, as a PodMonitor does."
