"""Continuous batching. It reads no clock: its steps follow one another exactly, however late it is asked about them."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

from apportion_loadgen.model_server.metrics import EngineMetrics


@dataclass(frozen=True, slots=True, kw_only=True)
class EngineSettings:
    """The defaults are a fit to published measurements of Llama-2-70B on four H100s."""

    step_seconds: float = 0.0284
    per_request_seconds: float = 0.00035
    per_prompt_token_seconds: float = 0.000114
    max_batch: int = 128
    max_step_tokens: int = 4096
    kv_tokens: int = 440_000
    cached_share: float = 0.0


@dataclass(eq=False, slots=True)
class Completion:
    """One request, on its way through an engine."""

    arrived_at: float
    prompt_tokens: int
    reply_tokens: int
    on_end: Callable[[], object] = lambda: None
    abandoned: bool = False
    """Its client has gone. As in vLLM, it then leaves without being counted as finished, or as aborted."""
    cached_tokens: int = 0
    unread_tokens: int = 0
    generated_tokens: int = 0
    admitted_at: float = 0.0
    first_token_at: float = 0.0

    @property
    def kv_tokens(self) -> int:
        return self.prompt_tokens + self.reply_tokens


class BatchingEngine:
    """One batch and its queue. Unlike vLLM it sets aside room for a whole reply, so it never preempts."""

    def __init__(self, settings: EngineSettings) -> None:
        self._settings, self.metrics = settings, EngineMetrics()
        self._waiting: deque[Completion] = deque()
        self._running: list[Completion] = []
        self._passed_over = 0
        self._step_seconds = 0.0
        self.step_ends_at: float | None = None
        """None while it is idle."""

    @property
    def requests(self) -> int:
        return len(self._waiting) + len(self._running)

    def submit(self, request: Completion) -> None:
        """Requests must come in order of arrival, and each must fit into the KV cache by itself."""
        self.advance(request.arrived_at)
        self._waiting.append(request)
        if self.step_ends_at is None:
            self._begin_step(request.arrived_at)

    def advance(self, now: float) -> None:
        while self.step_ends_at is not None and self.step_ends_at <= now:
            self._end_step(self.step_ends_at)
            self._begin_step(self.step_ends_at)

    def _begin_step(self, now: float) -> None:
        settings = self._settings
        self._running = [request for request in self._running if not request.abandoned]
        self._waiting = deque(request for request in self._waiting if not request.abandoned)
        self._admit(now)
        read_tokens = 0
        for request in self._running:
            chunk = min(request.unread_tokens, settings.max_step_tokens - read_tokens)
            request.unread_tokens -= chunk
            read_tokens += chunk
        self._step_seconds = (
            settings.step_seconds
            + settings.per_request_seconds * len(self._running)
            + settings.per_prompt_token_seconds * read_tokens
        )
        # vLLM's scheduler does not see a request that arrives during a step until the next one begins.
        self._passed_over = len(self._waiting)
        self.step_ends_at = now + self._step_seconds if self._running else None
        if not self._running:
            self._show_gauges()

    def _admit(self, now: float) -> None:
        """As in vLLM, a request also waits while older prompts take all of the tokens that a step may read."""
        settings = self._settings
        free_tokens = settings.kv_tokens - sum(request.kv_tokens for request in self._running)
        unread_tokens = sum(request.unread_tokens for request in self._running)
        while (
            self._waiting
            and len(self._running) < settings.max_batch
            and self._waiting[0].kv_tokens <= free_tokens
            and unread_tokens < settings.max_step_tokens
        ):
            request = self._waiting.popleft()
            # The last token is always read, since the first one of the reply comes from it.
            request.cached_tokens = min(round(settings.cached_share * request.prompt_tokens), request.prompt_tokens - 1)
            request.unread_tokens, request.admitted_at = request.prompt_tokens - request.cached_tokens, now
            free_tokens, unread_tokens = free_tokens - request.kv_tokens, unread_tokens + request.unread_tokens
            self.metrics.cache_queries += request.prompt_tokens
            self.metrics.cache_hits += request.cached_tokens
            self._running.append(request)

    def _end_step(self, now: float) -> None:
        metrics, gaps = self.metrics, 0
        for request in self._running:
            if request.unread_tokens:
                continue
            if request.generated_tokens:
                gaps += 1
            else:
                request.first_token_at = now
                metrics.first_token.add(now - request.arrived_at)
                metrics.prompt_tokens += request.prompt_tokens
                metrics.cached_tokens += request.cached_tokens
            request.generated_tokens += 1
            metrics.generated_tokens += 1
            if request.generated_tokens == request.reply_tokens:
                self._finish(request, now)
        metrics.between_tokens.add(self._step_seconds, gaps)
        self._running = [request for request in self._running if request.generated_tokens < request.reply_tokens]
        self._show_gauges()

    def _finish(self, request: Completion, now: float) -> None:
        metrics = self.metrics
        metrics.whole_request.add(now - request.arrived_at)
        metrics.queue_time.add(request.admitted_at - request.arrived_at)
        metrics.mean_between_tokens.add((now - request.first_token_at) / max(request.reply_tokens - 1, 1))
        metrics.finished += 1
        request.on_end()

    def _show_gauges(self) -> None:
        metrics = self.metrics
        metrics.running, metrics.waiting = len(self._running), self._passed_over
        metrics.kv_cache_share = sum(request.kv_tokens for request in self._running) / self._settings.kv_tokens
