"""The stand-in's HTTP side: completions, /health and /metrics, in real time."""

import asyncio
import secrets
import time
from collections.abc import Sequence

from aiohttp import web
from prometheus_client import CollectorRegistry, generate_latest

from apportion_loadgen.model_server.engine import BatchingEngine, Completion, EngineSettings
from apportion_loadgen.model_server.metrics import VllmPage

_DEFAULT_REPLY_TOKENS = 16
_MAX_BODY_BYTES = 16 << 20


def token_counts(body: object, kv_tokens: int) -> tuple[int, int]:
    """The lengths of the prompt and of the reply. A word is a token, and each reply is as long as it may be."""
    if not isinstance(body, dict):
        raise ValueError("The body must be a JSON object.")
    if body.get("stream"):
        raise ValueError("This server does not stream. Leave out stream.")
    prompt, reply_tokens = body.get("prompt"), body.get("max_tokens", _DEFAULT_REPLY_TOKENS)
    tokens = prompt.split() if isinstance(prompt, str) else prompt if isinstance(prompt, list) else []
    if not (tokens and (isinstance(prompt, str) or all(type(t) is int for t in tokens))):
        raise ValueError("prompt must be a text or a list of token ids, and not empty.")
    if type(reply_tokens) is not int or reply_tokens < 1:
        raise ValueError("max_tokens must be a whole number of 1 or more.")
    if (total := len(tokens) + reply_tokens) > kv_tokens:
        raise ValueError(f"The prompt and max_tokens come to {total} tokens, but the KV cache holds {kv_tokens}.")
    return len(tokens), reply_tokens


class StandInServer:
    """One pod. A request goes to the engine that has the fewest."""

    def __init__(self, settings: EngineSettings, engines: int, model: str, old_names: bool) -> None:
        self._settings, self._model = settings, model
        self._engines: Sequence[BatchingEngine] = [BatchingEngine(settings) for _ in range(engines)]
        self._registry = CollectorRegistry()
        self._registry.register(VllmPage([engine.metrics for engine in self._engines], model, old_names))
        self._loop = asyncio.get_running_loop()
        self._timer: asyncio.TimerHandle | None = None
        self.app = web.Application(client_max_size=_MAX_BODY_BYTES)
        self.app.router.add_post("/v1/completions", self._complete)
        self.app.router.add_get("/health", self._health)
        self.app.router.add_get("/metrics", self._metrics)

    async def drain(self) -> None:
        """Wait until the requests that have come are finished."""
        while any(engine.requests for engine in self._engines):
            await asyncio.sleep(0.05)

    def _catch_up(self) -> None:
        """End the steps that are due, and sleep until the next is. Waking late delays replies, but no later step."""
        for engine in self._engines:
            engine.advance(self._loop.time())
        if self._timer:
            self._timer.cancel()
        ends = [engine.step_ends_at for engine in self._engines if engine.step_ends_at is not None]
        self._timer = self._loop.call_at(min(ends), self._catch_up) if ends else None

    async def _health(self, _: web.Request) -> web.Response:
        return web.Response()

    async def _metrics(self, _: web.Request) -> web.Response:
        self._catch_up()
        return web.Response(body=generate_latest(self._registry), content_type="text/plain; version=0.0.4")

    async def _complete(self, http: web.Request) -> web.Response:
        try:
            prompt_tokens, reply_tokens = token_counts(await http.json(), self._settings.kv_tokens)
        except (ValueError, LookupError, RecursionError) as error:  # The last two: an unknown charset, deep nesting.
            return web.json_response({"error": {"message": str(error), "code": 400}}, status=400)
        ended = asyncio.Event()
        self._catch_up()
        request = Completion(self._loop.time(), prompt_tokens, reply_tokens, ended.set)
        min(self._engines, key=lambda engine: engine.requests).submit(request)
        self._catch_up()
        try:
            await ended.wait()
        finally:
            request.abandoned = not ended.is_set()
        return web.json_response(self._reply(request))

    def _reply(self, request: Completion) -> dict[str, object]:
        return {
            "id": f"cmpl-{secrets.token_hex(16)}",
            "object": "text_completion",
            "created": int(time.time()),
            "model": self._model,
            "choices": [{"index": 0, "text": " token" * request.reply_tokens, "finish_reason": "length"}],
            "usage": {
                "prompt_tokens": request.prompt_tokens,
                "completion_tokens": request.reply_tokens,
                "total_tokens": request.kv_tokens,
                "prompt_tokens_details": {"cached_tokens": request.cached_tokens},
            },
        }
