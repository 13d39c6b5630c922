"""What the forecast sees of an app's past load. The trainer runs this same code over the log."""

from typing import NamedTuple

import numpy as np

from apportion_models.arrays import Flags, Floats, Ints

# Stored models were trained on exactly these features, so none of these numbers can change without a new format.
RECENT_TICKS = 80
_LAGS = np.array([1, 2, 4, 8, 12])
_PEAK_TICKS = np.array([6, 20, RECENT_TICKS])
_TROUGH_TICKS = 20
_TREND_TICKS = np.array([4.0, 16.0, 64.0, 240.0])
# The hourly profiles are measured from this one of the trends.
_HOURLY_BASE = slice(2, 3)
_MOVEMENT_TICKS = np.array([8.0, 32.0, 160.0])
# This is added to movement before its log is taken, so that all very smooth loads look alike.
_LEAST_MOVEMENT = 0.005
# Timers and people keep to the clock, so these do not compress with the pool's interval.
SLOT_SECONDS, HOUR_SLOTS, DAY_SLOTS = 15, 240, 5760
# How many hours, and how many days, each profile remembers.
_HOUR_MEMORIES = np.array([2.5, 16.0])
_LONG_MEMORY = 1
_DAY_MEMORY = 2.5
# The profiles are read at these shares of the horizon. The indices are of the present and of the horizon itself.
_HORIZON_SHARES = np.array([0.0, 0.25, 0.5, 0.75, 1.0, 1.33, 1.67, 2.0])
_NOW, _AT_HORIZON = 0, 4
FEATURES = 29
# Among the features: the load itself and the time of day, then what load did in earlier hours, and in earlier days.
SETTING_INPUTS, HOURLY_INPUTS, DAILY_INPUTS = range(16, 19), range(19, 26), range(26, FEATURES)


class LoadHistory(NamedTuple):
    """This sums up each app's past load for the forecast, and is stored with a trained model.

    Loads are logs of requests per second, and the first axis is the app. The methods change the arrays in place.
    """

    recent: Floats
    """[app, age]: the newest first."""
    trends: Floats
    """[app, span]: moving averages of the load."""
    movement: Floats
    """[app, span]: moving averages of the size of its change in a tick."""
    hourly: Floats
    """[app, memory, slot]: how far load usually stands above its trend at each point of the hour."""
    hourly_visits: Floats
    daily: Floats
    """[app, slot]: the usual load at each point of the day."""
    daily_visits: Floats

    @classmethod
    def at(cls, log_load: Floats) -> "LoadHistory":
        """Give the history of a load that has always stood there."""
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
        """Take in one tick, and give the forecast's inputs, as [app, feature]. The arrays that it takes are [app].

        `now` and `interval` are in seconds. Where the reading is not valid, the last load is taken to stand.
        """
        level = np.where(valid, log_load, self.recent[:, 0])[:, None]
        self._learn_recent(level, valid)
        slots = ((now[:, None] + horizon_seconds[:, None] * _HORIZON_SHARES) // SLOT_SECONDS).astype(np.int64)
        day_angle = (2 * np.pi / (DAY_SLOTS * SLOT_SECONDS)) * now[:, None]
        features = [
            self._recent_loads() - level,
            np.log(self.movement + _LEAST_MOVEMENT),
            level,
            np.sin(day_angle),
            np.cos(day_angle),
            *self._hourly_features(level, slots % HOUR_SLOTS),
            *self._daily_features(level, slots % DAY_SLOTS),
        ]
        # This comes last, so that the features tell only of earlier hours and days.
        self._learn_profiles(level, valid, now, interval)
        return np.concatenate(features, axis=1)

    def _learn_recent(self, level: Floats, valid: Flags) -> None:
        self.recent[:, 1:] = self.recent[:, :-1]
        self.recent[:, :1] = level
        self.movement[:] += valid[:, None] * (np.abs(level - self.recent[:, 1:2]) - self.movement) / _MOVEMENT_TICKS
        self.trends[:] += (level - self.trends) / _TREND_TICKS

    def _recent_loads(self) -> Floats:
        """Give the load at each lag, its trends, its peaks and its trough, as [app, feature]."""
        peaks = np.maximum.accumulate(self.recent, axis=1)[:, _PEAK_TICKS - 1]
        trough = self.recent[:, :_TROUGH_TICKS].min(axis=1, keepdims=True)
        return np.concatenate([self.recent[:, _LAGS], self.trends, peaks, trough], axis=1)

    def _hourly_features(self, level: Floats, slots: Ints) -> list[Floats]:
        """Say what load did from this point on in earlier hours. `slots` is [app, share of the horizon]."""
        profile = self.hourly[np.arange(len(level))[:, None], :, slots]  # [app, share of the horizon, memory]
        present, ahead = profile[:, _NOW], profile[:, _AT_HORIZON]
        peak_until_horizon = profile[:, : _AT_HORIZON + 1].max(axis=1)
        later_peak = profile[:, _AT_HORIZON - 1 :, _LONG_MEMORY].max(axis=1, keepdims=True)
        return [
            ahead - present,
            ahead + self.trends[:, _HOURLY_BASE] - level,
            peak_until_horizon - present,
            later_peak - present[:, _LONG_MEMORY, None],
        ]

    def _daily_features(self, level: Floats, slots: Ints) -> list[Floats]:
        """Say what load did from this point on in earlier days. `slots` is [app, share of the horizon]."""
        apps = np.arange(len(level))[:, None]
        # A slot that has never been seen says nothing.
        profile = np.where(self.daily_visits[apps, slots] > 0, self.daily[apps, slots], level)
        present, ahead = profile[:, _NOW, None], profile[:, _AT_HORIZON, None]
        return [ahead - present, ahead - level, profile.max(axis=1, keepdims=True) - level]

    def _learn_profiles(self, level: Floats, valid: Flags, now: Floats, interval: float) -> None:
        """Update the slots that this interval covers. Each is a plain mean at first, and later a moving average."""
        apps = np.arange(len(level))[:, None]
        covered = np.arange(min(max(round(interval / SLOT_SECONDS), 1), HOUR_SLOTS))
        slots = (now[:, None] // SLOT_SECONDS).astype(np.int64) + covered
        news = valid[:, None] * min(interval / SLOT_SECONDS, 1)

        hour, day = slots % HOUR_SLOTS, slots % DAY_SLOTS
        self.hourly_visits[apps, hour] += news
        gain = news[..., None] / np.minimum(self.hourly_visits[apps, hour][..., None] + 1, _HOUR_MEMORIES)
        above_trend = (level - self.trends[:, _HOURLY_BASE])[..., None]
        self.hourly[apps, :, hour] += gain * (above_trend - self.hourly[apps, :, hour])
        visits = self.daily_visits[apps, day] = np.minimum(self.daily_visits[apps, day] + news, _DAY_MEMORY)
        self.daily[apps, day] += news / np.maximum(visits, 1e-9) * (level - self.daily[apps, day])
