"""Cost, replica-hours and violations, from each interval's true latency. Live runs are scored by this too."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from apportion_models.arrays import Flags, Floats, Ints
from apportion_models.domain.sla import Sla


@dataclass(frozen=True)
class Rent:
    """What was rented in each interval."""

    cores: Floats
    per_hour: Floats
    extra_per_hour: Floats
    """What it adds to the pool's price of every pod."""
    shares: Floats
    """[interval, app]: apps bear it in proportion to what their pods hold."""


@dataclass(frozen=True)
class Score:
    """Latencies and violations are [interval, objective], and the other arrays are [interval, app]."""

    latency_seconds: Floats
    """At the curve's percentile, with failed requests counted as slowest. For a queue, its longest wait."""
    pods: Floats
    violated: Flags
    costs: Floats
    changed: Flags
    weights: Floats
    """[objective]: its curve's range."""
    owners: Ints
    """[objective]: its app. Only a model server has more than one."""
    interval_hours: float
    rent: Rent | None = None
    """None for a pool without burst."""
    gpus: Floats | None = None
    """Those that are paid for, if the apps are model servers."""

    def summary(self, apps: slice = slice(None)) -> dict[str, float]:
        own = np.isin(self.owners, np.arange(self.pods.shape[1])[apps])
        gpu_hours = None if self.gpus is None else round(float(self.gpus[:, apps].sum() * self.interval_hours), 6)
        return {
            "cost": round(float(self.costs[:, apps].sum()), 6),
            "replicaHours": round(float(self.pods[:, apps].sum() * self.interval_hours), 6),
            "violationShare": round(
                float(np.average(self.violated[:, own].mean(axis=0), weights=self.weights[own])), 6
            ),
            "scaleChanges": int(self.changed[:, apps].sum()),
            **self._rented(apps),
            **({} if gpu_hours is None else {"gpuHours": gpu_hours}),
        }

    def described(self, keys: Sequence[str], settings: Mapping[str, Sequence[float]]) -> dict[str, object]:
        """The summary, and under `apps` that of each app, with what tuning chose for it."""
        apps = {
            key: self.summary(slice(index, index + 1)) | {name: values[index] for name, values in settings.items()}
            for index, key in enumerate(keys)
        }
        return {**self.summary(), "apps": apps}

    def _rented(self, apps: slice) -> dict[str, float]:
        if self.rent is None:
            return {}
        hours = self.rent.shares[:, apps].sum(axis=1) * self.interval_hours
        return {
            "rentedCost": round(float(self.rent.per_hour @ hours), 6),
            "rentedCoreHours": round(float(self.rent.cores @ hours), 6),
            "coresAdded": round(float(np.maximum(np.diff(self.rent.cores), 0) @ hours[1:] / self.interval_hours), 6),
        }


def score(
    *,
    slas: Sequence[Sla],
    prices_per_hour: Floats,
    interval_seconds: float,
    latency_seconds: Floats,
    failed_share: Floats,
    pods: Floats,
    replicas: Floats,
    rent: Rent | None = None,
    owners: Ints | None = None,
) -> Score:
    """`pods` are those paid for, and `replicas` those asked for. Without `owners`, each app has one of `slas`."""
    owners = np.arange(len(slas)) if owners is None else owners
    values = [sla.with_failures(latency_seconds[:, at], failed_share[:, owners[at]]) for at, sla in enumerate(slas)]
    penalties = np.array([sla.worst_and_best[1] for sla in slas]) - np.column_stack(values)
    ranges = np.array([sla.range_per_hour for sla in slas])
    hours = interval_seconds / 3600
    changed = np.diff(replicas, axis=0, prepend=replicas[:1]) != 0
    extra = rent.extra_per_hour[:, None] * rent.shares if rent else 0.0
    by_app = np.add.reduceat(penalties, owners.searchsorted(np.arange(pods.shape[1])), axis=1)
    # Under an objective, losing half of the range is the same as missing it.
    return Score(
        latency_seconds,
        pods,
        penalties >= ranges / 2,
        (by_app + pods * prices_per_hour + extra) * hours,
        changed,
        ranges,
        owners,
        hours,
        rent,
    )
