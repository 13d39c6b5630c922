"""Find a queue's series under other names, labels and presets than its `metrics` block says."""

from collections.abc import Iterable, Iterator
from difflib import get_close_matches

from apportion.commands.check.browser import Browser, Labels
from apportion.commands.check.discovery import MAX_LISTED
from apportion_models.kinds.promql import Matcher, aggregated, alternatives, quoted, selector
from apportion_models.kinds.queue.presets import PRESETS, REDIS_STREAM, QueuePreset
from apportion_models.kinds.queue.source import BrokerSource

_BLOCKS = {f"preset: {name}": preset for name, preset in PRESETS.items()} | {"preset: redis and a group": REDIS_STREAM}


def why_not_found(browser: Browser, source: BrokerSource) -> str | None:
    """Sentences on what Prometheus has in place of the queue's series."""
    preset, name = source.preset, source.selection.name
    if found := _series_named(browser, preset, name):
        return " ".join(_unmatched(browser, source, found)) or None
    for block, other in _BLOCKS.items():
        if other is not preset and _series_named(browser, other, name):
            return f"A queue of that name is found with {block}."
    names = {
        sample.labels.get(label, "")
        for label in preset.name_labels
        for sample in browser.ask(aggregated("count", _backlogs(preset), label))
    }
    if names - {""}:
        likely = get_close_matches(name, names - {""}, MAX_LISTED)
        return f"{'The nearest names' if likely else 'Queues that have series'}: {listed(likely or sorted(names))}."
    if names and preset is PRESETS["rabbitmq"]:
        return (
            "Prometheus scrapes RabbitMQ's /metrics, which adds all queues up. Scrape /metrics/per-object, "
            "or /metrics/detailed with the families of queues."
        )
    return None


def told_apart(browser: Browser, source: BrokerSource) -> str:
    """A sentence with the values by which queues of one name can be picked."""
    found = [labels for labels in _series_named(browser, source.preset, source.selection.name) if _fits(source, labels)]
    for label in (*source.scope_labels, "job", "instance"):
        if len(values := {labels.get(label, "") for labels in found}) > 1:
            return f"The values of {label}: {listed(sorted(values))}."
    return ""


def listed(values: Iterable[str]) -> str:
    texts = [quoted(value) for value in values if value]
    return ", ".join(texts[:MAX_LISTED]) + " and more" * (len(texts) > MAX_LISTED)


def _backlogs(preset: QueuePreset, *matchers: Matcher) -> str:
    return selector("", [Matcher("__name__", alternatives(preset.backlog_metrics)), *matchers])


def _series_named(browser: Browser, preset: QueuePreset, name: str) -> list[Labels]:
    return browser.series(" or ".join(_backlogs(preset, Matcher(label, name, "=")) for label in preset.name_labels))


def _required(source: BrokerSource) -> list[Matcher]:
    return [*source.selection.matchers, *source.group_matchers]


def _fits(source: BrokerSource, labels: Labels) -> bool:
    return all(labels.get(matcher.label, "") == matcher.value for matcher in _required(source))


def _unmatched(browser: Browser, source: BrokerSource, found: list[Labels]) -> Iterator[str]:
    for label, wanted, _ in _required(source):
        if wanted in (values := {labels.get(label, "") for labels in found}):
            continue
        if values == {""}:
            yield f"The queue's series have no label {label}."
        else:
            yield f"The queue's series have {label} {listed(sorted(values))}, and not {quoted(wanted)}."
        if wanted == browser.app.namespace and not browser.app.tenant.allow_raw_queries:
            yield (
                "Its tenant may read only series that are labelled with its own namespace. Have Prometheus put that "
                "in exported_namespace for this queue, and set spec.metrics.namespaceLabel to that label."
            )
