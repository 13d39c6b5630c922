"""Facts about the operator's metrics, from the pages that a Prometheus scrapes."""

import requests
from prometheus_client.parser import text_string_to_metric_families

from support.adapter import ask


def metric_facts(prometheus_url):
    """Give the facts of all targets together, since a counter shows its labels only once it has counted."""
    with requests.Session() as session:
        session.trust_env = False  # A proxy must not get requests for loopback.
        pages = [session.get(target["scrapeUrl"]).text for target in ask(prometheus_url, "targets")["activeTargets"]]
    for page in pages:
        for family in text_string_to_metric_families(page):
            for sample in family.samples:
                # The rest comes from the client library.
                if sample.name.startswith("apportion_") and not sample.name.endswith("_created"):
                    yield f"{sample.name} type {family.type}"
                    yield from (f"{sample.name} label {label}" for label in sample.labels)
