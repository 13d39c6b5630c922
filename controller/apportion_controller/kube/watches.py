"""kopf, used for watching and nothing else: no timers, indices or finalizers, and no writes of its own."""

import asyncio
import logging
import signal
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass, field
from typing import Any

import aiohttp
import kopf

from apportion_controller.kube.cache import Cache, Table
from apportion_controller.kube.client import PAGE_SIZE, ApiError, Kube, load_configuration
from apportion_controller.kube.transport import watch_proxy_of, watch_tls_context

log = logging.getLogger(__name__)

RETRY_SECONDS = 1


@dataclass(frozen=True, kw_only=True)
class _Login(kopf.AiohttpSession):
    """kopf compares logins to see whether one has been refused before, so the session is left out of that."""

    credentials: tuple[str | None, ...] = field(repr=False)
    aiohttp_session: aiohttp.ClientSession = field(compare=False)


def _refusal_tracer(cache: Cache) -> aiohttp.TraceConfig:
    """kopf retries a watch that gets HTTP 429 for ever, while writes may get through and the cache falls behind."""
    refused: set[str] = set()
    # Such a kind answers 429 for as long as its conversion webhook is broken, which must not stop all scaling.
    add_ons = tuple(f"/{table.plural}" for table in cache.add_on_tables)

    async def note(_session: object, _context: object, call: aiohttp.TraceRequestEndParams) -> None:
        if call.response.status != 429:
            refused.discard(call.url.path)
        elif not call.url.path.endswith(add_ons):
            if not refused:
                log.warning("The API server is too busy for %s, and nothing is decided until it is not.", call.url.path)
            refused.add(call.url.path)
        cache.current = not refused

    tracer = aiohttp.TraceConfig()
    tracer.on_request_end.append(note)
    return tracer


async def watch(kube: Kube, cache: Cache) -> None:
    """Until SIGTERM or SIGINT. kopf gives up on an expired token or a long run of errors, and is then started again."""
    stop = asyncio.Event()
    asyncio.get_running_loop().set_exception_handler(_report_stray_error)
    while not stop.is_set():
        try:
            async with AsyncExitStack() as sessions:
                await _run_kopf(kube, cache, sessions)
            return
        except Exception as error:
            cache.current = False
            log.warning("The watches ended, and nothing is decided until they are back: %s", repr(error)[:300])
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, stop.set)
        while not (cache.current or stop.is_set()):
            await asyncio.sleep(RETRY_SECONDS)
            with suppress(ApiError):
                for table in cache.tables:
                    await asyncio.to_thread(table.relist, kube)
                cache.current = True


def _report_stray_error(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    # When one of kopf's discovery calls is refused it abandons the others, whose same refusal is no news.
    refused = isinstance(context.get("exception"), kopf.LoginError)
    # A watch that is stopped between two events leaves nested generators, which asyncio closes at exit in any order.
    closed_at_exit = getattr(context.get("asyncgen"), "__name__", "") in ("infinite_watch", "streaming_block")
    if not (refused or closed_at_exit):
        loop.default_exception_handler(context)


async def _run_kopf(kube: Kube, cache: Cache, sessions: AsyncExitStack) -> None:
    registry, tracer = kopf.OperatorRegistry(), _refusal_tracer(cache)

    @kopf.on.login(registry=registry)
    async def log_in(**_: Any) -> _Login:
        # Read afresh, since kopf comes back here when a token has expired.
        configuration = await asyncio.to_thread(load_configuration, kube.kubeconfig)
        authorization = configuration.get_api_key_with_prefix("BearerToken")
        session = aiohttp.ClientSession(
            proxy=watch_proxy_of(configuration),
            connector=aiohttp.TCPConnector(limit=0, ssl=watch_tls_context(configuration)),
            headers={"Authorization": authorization} if authorization else {},
            trace_configs=[tracer],
        )
        return _Login(
            server=configuration.host,
            credentials=(authorization, configuration.cert_file, configuration.key_file),
            aiohttp_session=await sessions.enter_async_context(session),
        )

    def feed(table: Table[Any]) -> None:
        group, _slash, version = table.api_version.rpartition("/")

        @kopf.on.event(group, version, table.plural, id=table.plural, registry=registry)
        async def on_event(event: kopf.RawEvent, **_: Any) -> None:
            try:
                table.observe(dict(event["object"]), deleted=event["type"] == "DELETED")
            except Exception:
                log.exception("Cannot read one of the %s", table.plural)

    settings = kopf.OperatorSettings()
    for table in cache.tables:
        feed(table)
        if table.label:
            settings.watching.label_selectors[table.api_version, table.plural] = table.label
    # Else the first list of pods is held whole, and sets the peak of our memory.
    settings.watching.chunk_size = PAGE_SIZE
    settings.queueing.idle_timeout = 0.5
    # Its own pauses grow to 21 s, for which the cache would be behind an API server that is back.
    settings.networking.error_backoffs = [RETRY_SECONDS] * 30
    settings.posting.enabled = False
    settings.scanning.disabled = True  # Else kopf needs the right to list CRDs.
    # Without an identity kopf looks up the user's name, and the image's user has none.
    identity: Any = "apportion"
    await kopf.operator(registry=registry, settings=settings, standalone=True, clusterwide=True, identity=identity)
