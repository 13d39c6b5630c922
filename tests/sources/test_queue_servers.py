"""The queue presets mean the same on every server that answers PromQL."""

import pytest

from support.queue_cases import CASES, assert_reads, fill
from support.servers import KINDS, query_server

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module", params=[kind for kind in KINDS if kind != "prometheus-2.34"])
def server(request, tmp_path_factory):
    """Prometheus 2.34 is in the contract tests."""
    with query_server(request.param, tmp_path_factory.mktemp("queues")) as started:
        fill(started.url)
        started.flush()
        yield started


@pytest.mark.parametrize("title", CASES)
def test_a_queue_is_read_or_its_app_is_held(server, title):
    assert_reads(server.url, title)
