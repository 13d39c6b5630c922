"""The operator's /metrics, on loopback."""

import asyncio
import threading
from contextlib import asynccontextmanager
from types import SimpleNamespace

import aiohttp
from prometheus_client import parser as text_parser
from prometheus_client.openmetrics import parser as openmetrics_parser

from apportion_controller.server import serving
from apportion_controller.telemetry import Telemetry
from apportion_loadgen.cluster.processes import reserve_port


@asynccontextmanager
async def session_with(telemetry):
    port, supervisor = reserve_port(), SimpleNamespace(is_alive=lambda: True, stuck=list, dead=list)
    async with (
        serving("127.0.0.1", port, supervisor, telemetry),
        aiohttp.ClientSession(f"http://127.0.0.1:{port}") as session,
    ):
        yield session


def test_a_probe_is_answered_while_metrics_are_being_collected():
    collecting, probed, probed_in_time = threading.Event(), threading.Event(), []

    def leading():
        collecting.set()
        probed_in_time.append(probed.wait(10))
        return True

    async def scrape_and_probe():
        async with session_with(Telemetry(leading)) as session:
            scrape = asyncio.ensure_future(session.get("/metrics"))
            await asyncio.to_thread(collecting.wait, 10)
            assert (await session.get("/healthz")).ok
            probed.set()
            assert "apportion_leader 1.0" in await (await scrape).text()

    asyncio.run(scrape_and_probe())
    assert probed_in_time[0]


def test_a_scraper_gets_the_same_series_in_either_format():
    telemetry = Telemetry()
    telemetry.tick_seconds.labels("shared").observe(1)
    telemetry.holds.labels("shared", "NoData").inc()
    telemetry.waiting_jobs["shared"] = 2

    async def series(media_type, parser):
        async with session_with(telemetry) as session:
            reply = await session.get("/metrics", headers={"Accept": media_type, "Accept-Encoding": "gzip"})
            assert reply.content_type == media_type
            families = parser.text_string_to_metric_families(await reply.text())
            return {(sample.name, *sorted(sample.labels.items())) for family in families for sample in family.samples}

    plain = asyncio.run(series("text/plain", text_parser))
    assert ("apportion_holds_total", ("pool", "shared"), ("reason", "NoData")) in plain
    assert asyncio.run(series("application/openmetrics-text", openmetrics_parser)) == plain
