"""What the forecast sees of an app's past load. The trainer runs this same code over the log."""

from typing import NamedTuple

import numpy as np

from apportion_models.arrays import Flags, Floats

RECENT_TICKS = 80
_LAGS = np.array([1, 2, 4, 8, 12])
_PEAK_TICKS = np.array([6, 20, RECENT_TICKS])
_TREND_TICKS = np.array([4.0, 16.0, 64.0, 240.0])
_MOVEMENT_TICKS = np.array([8.0, 32.0, 160.0])
# Timers and people keep to the clock, so these do not compress with the pool's interval.
SLOT_SECONDS, HOUR_SLOTS, DAY_SLOTS = 15, 240, 5760
# How many hours, and how many days, each profile remembers.
_HOUR_MEMORIES = np.array([2.5, 16.0])
_DAY_MEMORY = 2.5
FEATURES = 29


class LoadHistory(NamedTuple):
    """Logs of requests per second. The first axis is the app."""

    recent: Floats
    """[app, age]: the newest first."""
    trends: Floats
    movement: Floats
    hourly: Floats
    """[app, memory, slot]: how far load usually stands above its trend at each point of the hour."""
    hourly_visits: Floats
    daily: Floats
    """[app, slot]: the usual load at each point of the day."""
    daily_visits: Floats

    @classmethod
    def at(cls, log_load: Floats) -> "LoadHistory":
        """As if load had always stood there."""
        apps = len(log_load)

        def filled(columns: int) -> Floats:
            return np.repeat(log_load[:, None], columns, axis=1)

        return cls(
            filled(RECENT_TICKS),
            filled(len(_TREND_TICKS)),
            np.zeros((apps, len(_MOVEMENT_TICKS))),
            np.zeros((apps, len(_HOUR_MEMORIES), HOUR_SLOTS)),
            np.zeros((apps, HOUR_SLOTS)),
            filled(DAY_SLOTS).astype(np.float32),
            np.zeros((apps, DAY_SLOTS), np.float32),
        )

    def resume(self, log_load: Floats, chosen: Flags) -> None:
        """Time has passed unseen. The profiles still hold, but the recent past is not what is remembered."""
        self.recent[chosen] = self.trends[chosen] = log_load[chosen, None]

    def observe(self, log_load: Floats, valid: Flags, now: Floats, horizon_seconds: Floats, interval: float) -> Floats:
        """Take in one tick, and give the forecast's inputs: [app, feature]."""
        log_load = np.where(valid, log_load, self.recent[:, 0])
        level = log_load[:, None]
        self.recent[:, 1:] = self.recent[:, :-1]
        self.recent[:, 0] = log_load
        self.movement[:] += valid[:, None] * (np.abs(level - self.recent[:, 1:2]) - self.movement) / _MOVEMENT_TICKS
        self.trends[:] += (level - self.trends) / _TREND_TICKS
        peaks = np.maximum.accumulate(self.recent, axis=1)[:, _PEAK_TICKS - 1]
        trough = self.recent[:, : _PEAK_TICKS[1]].min(axis=1, keepdims=True)
        past = np.concatenate([self.recent[:, _LAGS], self.trends, peaks, trough], axis=1) - level
        angle = (2 * np.pi / (DAY_SLOTS * SLOT_SECONDS)) * now[:, None]
        seasons = self._seasons(level, now, horizon_seconds)
        self._remember(level, valid, now, interval)
        return np.concatenate([past, np.log(self.movement + 0.005), level, np.sin(angle), np.cos(angle), *seasons], 1)

    def _seasons(self, level: Floats, now: Floats, horizon_seconds: Floats) -> list[Floats]:
        """What load did from this point on in earlier hours and days."""
        apps = np.arange(len(level))[:, None]
        slots = ((now[:, None] + horizon_seconds[:, None] * _HORIZON_SHARES) // SLOT_SECONDS).astype(np.int64)
        hourly = self.hourly[apps, :, slots % HOUR_SLOTS]
        ahead = hourly[:, _AT_HORIZON]
        day_slots = slots % DAY_SLOTS
        # A slot that has never been seen says nothing.
        daily = np.where(self.daily_visits[apps, day_slots] > 0, self.daily[apps, day_slots], level)
        day_ahead = daily[:, _AT_HORIZON, None]
        return [
            ahead - hourly[:, 0],
            ahead + self.trends[:, 2:3] - level,
            hourly[:, : _AT_HORIZON + 1].max(axis=1) - hourly[:, 0],
            hourly[:, _AT_HORIZON - 1 :, 1].max(axis=1, keepdims=True) - hourly[:, :1, 1],
            day_ahead - daily[:, :1],
            day_ahead - level,
            daily.max(axis=1, keepdims=True) - level,
        ]

    def _remember(self, level: Floats, valid: Flags, now: Floats, interval: float) -> None:
        apps = np.arange(len(level))[:, None]
        covered = np.arange(min(max(round(interval / SLOT_SECONDS), 1), HOUR_SLOTS))
        slots = (now[:, None] // SLOT_SECONDS).astype(np.int64) + covered
        news = valid[:, None] * min(interval / SLOT_SECONDS, 1)

        hour, day = slots % HOUR_SLOTS, slots % DAY_SLOTS
        self.hourly_visits[apps, hour] += news
        gain = news[..., None] / np.minimum(self.hourly_visits[apps, hour][..., None] + 1, _HOUR_MEMORIES)
        self.hourly[apps, :, hour] += gain * ((level - self.trends[:, 2:3])[..., None] - self.hourly[apps, :, hour])
        visits = self.daily_visits[apps, day] = np.minimum(self.daily_visits[apps, day] + news, _DAY_MEMORY)
        self.daily[apps, day] += news / np.maximum(visits, 1e-9) * (level - self.daily[apps, day])


_HORIZON_SHARES = np.array([0.0, 0.25, 0.5, 0.75, 1.0, 1.33, 1.67, 2.0])
_AT_HORIZON = 4
