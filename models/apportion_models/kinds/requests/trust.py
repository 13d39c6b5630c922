"""When a reading of requests may be too low."""

from typing import Protocol

from apportion_models.domain.observation import App
from apportion_models.domain.problems import Problem
from apportion_models.domain.reasons import Reason
from apportion_models.domain.timing import Timing
from apportion_models.kinds.interface import TrustRule
from apportion_models.kinds.requests.freshness import SCRAPES_PER_WINDOW
from apportion_models.kinds.requests.reading import RequestReading

# A window is short of scrapes if it has less than this share of the usual number, and lacks more than one.
USUAL_SCRAPES_SHARE = 0.75
# The usual number fades over this many windows, so that a longer scrape interval is accepted in the end.
USUAL_SCRAPES_WINDOWS = 30
# The usual delay follows the delay over about this many windows.
USUAL_DELAY_WINDOWS = 5

_SILENT_PODS = Problem(Reason.PARTIAL_DATA, "Some Ready pods have no series. Check Prometheus' targets.")


class ScrapedReading(Protocol):
    """What a reading says of the scrapes that it was made from. Each field is that of `RequestReading`."""

    @property
    def samples(self) -> float | None: ...

    @property
    def silent_pods(self) -> int: ...

    @property
    def delay_seconds(self) -> float: ...

    @property
    def doubt(self) -> Problem | None: ...


class ScrapeTrustRule(TrustRule):
    """Doubts a reading when no pod is Ready, when samples are missing or later than usual, or when pods are unseen."""

    def __init__(self, timing: Timing) -> None:
        self._fading = 1 - 1 / (USUAL_SCRAPES_WINDOWS * timing.ticks_per_window)
        self._usual_scrapes = 0.0
        self._timing = timing
        self._usual_delay_seconds: float | None = None
        self._doubt: Problem | None = None
        self._doubt_ticks_left = 0.0

    def _assess(self, app: App, reading: ScrapedReading, *, trust_idle: bool) -> Problem | None:
        late = self._late_samples(reading)
        doubt = self._lasting_doubt(reading)
        if app.workload.replicas and not app.workload.ready:
            # A Service then sends them nothing, so an outage would read as an idle app.
            return Problem(Reason.NO_READY_PODS, "No pod is Ready, so its traffic says nothing about its demand.")
        if reading.samples is not None:
            usual = self._usual_scrapes = max(self._usual_scrapes * self._fading, reading.samples)
            if reading.samples < min(USUAL_SCRAPES_SHARE * usual, usual - 1):
                return Problem(Reason.PARTIAL_DATA, "The window holds fewer scrapes than usual, so rates may read low.")
        return (None if trust_idle else doubt) or late

    def _lasting_doubt(self, reading: ScrapedReading) -> Problem | None:
        """Requests that went uncounted are missing from the window for longer than the sign of it shows."""
        self._doubt_ticks_left -= 1
        if reading.silent_pods:
            self._doubt, self._doubt_ticks_left = _SILENT_PODS, self._timing.ticks_per_window
        elif reading.doubt:
            self._doubt = reading.doubt
            self._doubt_ticks_left = max(self._doubt_ticks_left, self._timing.ticks_per_window / 2)
        return self._doubt if self._doubt_ticks_left >= 0 else None

    def _late_samples(self, reading: ScrapedReading) -> Problem | None:
        """A steady delay is made up for. One that grows means that samples have stopped, and the window is old."""
        timing, delay = self._timing, reading.delay_seconds
        usual = delay if self._usual_delay_seconds is None else self._usual_delay_seconds
        self._usual_delay_seconds = usual + (delay - usual) / (USUAL_DELAY_WINDOWS * timing.ticks_per_window)
        if delay > usual + 1.1 * timing.window_seconds / SCRAPES_PER_WINDOW:
            return Problem(Reason.PARTIAL_DATA, "Samples arrive later than usual, so the reading may be out of date.")
        return None


class RequestTrustRule(ScrapeTrustRule):
    def assess(self, app: App) -> Problem | None:
        reading = app.reading
        assert isinstance(reading, RequestReading)
        # A pod that has had no request may have no series either.
        return self._assess(app, reading, trust_idle=not reading.requests_per_second > 0)
