"""Choose a site for one Job. The operator and the simulator both go through here."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from apportion_models.arrays import Flags, Floats, Ints
from apportion_models.routing import inputs as column
from apportion_models.routing.filters import FilterBank
from apportion_models.routing.ledger import Ledger
from apportion_models.routing.policy import RoutingPolicy, score_terms
from apportion_models.routing.run_times import RunTimes
from apportion_models.units import Resources, price_of

# What a Job that requests nothing is taken to use.
ONE_CORE = {"cpu": 1000}
# Until one of its class has finished, a Job is taken to run for this many windows.
UNKNOWN_RUN_WINDOWS = 2.5
MAX_REMEMBERED_CLASSES = 10_000
MAX_REMEMBERED_SIZES = 256


@dataclass(frozen=True)
class Site:
    """A PlacementSite as the router needs it."""

    name: str
    allocatable: Resources = field(default_factory=dict)
    slots: int | None = None
    transfer_seconds: float = 0.0
    prices_per_hour: Mapping[str, float] = field(default_factory=dict)

    def share_of(self, size: Resources) -> float:
        """Without stated slots, a slot is a core. A Job takes at least one, so tiny requests cannot hide a burst."""
        if self.slots:
            return 1 / self.slots
        size = {**size, "cpu": max(size.get("cpu", 0), ONE_CORE["cpu"])}
        shares = [amount / self.allocatable[name] for name, amount in size.items() if self.allocatable.get(name)]
        return min(max(shares, default=1.0), 1.0)


class Job(NamedTuple):
    """A Job as the router needs it."""

    uid: str
    job_class: str | None
    """With its namespace, so that no team's Jobs speak for another's."""
    origin: str | None
    size: Resources
    """Of all the pods that it runs at once."""


class Placement(NamedTuple):
    """A decision. The arrays have one row for each of the router's sites."""

    row: int
    policy: str
    order: Ints
    """The rows of the sites that the Job fitted: the choice, then the rest by score."""
    inputs: Floats
    indices: Floats
    scores: Floats
    sample_times: Floats
    """-inf where a site's load was not known."""
    by_price: bool
    """A dearer site scored better, but not by enough to pay for itself."""


class Router:
    """Holds the filter bank and the ledger. The same calls always give the same decisions."""

    def __init__(self, window_seconds: float) -> None:
        self.window_seconds = window_seconds
        self.sites: list[Site] = []
        self.rows: dict[str, int] = {}
        self.filters, self.ledger = FilterBank(0, window_seconds), Ledger(window_seconds)
        self._run_times: dict[str | None, RunTimes] = {}
        self._by_size: dict[tuple[tuple[str, int], ...], Floats] = {}
        self._policy_rows: tuple[RoutingPolicy, Ints] | None = None
        self._transfer_seconds = np.zeros(0)

    def set_sites(self, sites: Sequence[Site]) -> None:
        if list(sites) == self.sites:
            return
        filters = FilterBank(len(sites), self.window_seconds)
        for row, site in enumerate(sites):
            if (was := self.rows.get(site.name)) is not None:
                filters.averages[row], filters.times[row] = self.filters.averages[was], self.filters.times[was]
        self.sites, self.filters, self._by_size = list(sites), filters, {}
        self._policy_rows = None
        self.rows = {site.name: row for row, site in enumerate(sites)}
        self._transfer_seconds = np.array([site.transfer_seconds for site in sites], dtype=float)

    def transfer_seconds(self, job: Job, site: str) -> float:
        away = job.origin in self.rows and job.origin != site and site in self.rows
        return self.sites[self.rows[site]].transfer_seconds if away else 0.0

    def note_routed(self, job: Job, site: str, time: float) -> None:
        share = self.sites[self.rows[site]].share_of(job.size)
        self.ledger.add(job.uid, site, share, time + self.transfer_seconds(job, site))

    def note_run_time(self, job_class: str | None, seconds: float) -> None:
        """Of a Job that succeeded."""
        self._run_times[job_class] = self._run_times.pop(job_class, RunTimes()).with_run(seconds)
        if len(self._run_times) > MAX_REMEMBERED_CLASSES:
            del self._run_times[next(iter(self._run_times))]

    def run_times_of(self, job_class: str | None) -> RunTimes | None:
        """Jobs without a class have nothing in common, so they have none."""
        return self._run_times.get(job_class) if job_class else None

    def restore_run_times(self, restored: Mapping[str, RunTimes]) -> None:
        """They replace what is known of their classes."""
        self._run_times = dict([*self._run_times.items(), *restored.items()][-MAX_REMEMBERED_CLASSES:])

    def with_window(self, window_seconds: float) -> "Router":
        """Only the run times carry over."""
        router = Router(window_seconds)
        router._run_times = self._run_times
        return router

    def route(self, job: Job, fits: Flags, policy: RoutingPolicy, now: float) -> Placement:
        """At least one site must fit. Call `note_routed` before the next Job is scored."""
        inputs, sample_times = self.inputs_for(job, policy, now)
        rows, profile = self._rows_in(policy), policy.profile_of(job.job_class, job.size)
        index = policy.index_of(inputs, rows, profile)
        scores = score_terms(index, inputs) @ policy.score_weights
        (order,) = fits.nonzero()
        order = order[scores[order].argsort(kind="stable")]

        log_prices, choice = self._for_size(job.size)[1], 0
        roomy = order[inputs[:, column.RUNNING][order] < 1 - 1e-9]
        if len(roomy) and log_prices[order[0]] > log_prices[roomy].min():
            # Time is money: a dearer site must be faster by the ratio of the prices. Our own Jobs are left out of
            # that comparison, or they would push the next one to the dear site while the cheap one had room.
            alone = inputs.copy()
            alone[:, column.RUNNING : column.INDEX_INPUTS] = 0
            log_costs = policy.index_of(alone, rows, profile) + alone[:, column.TRANSFER] + log_prices
            choice = int((log_prices[order] <= log_prices[roomy[log_costs[roomy].argmin()]]).argmax())
            order = np.concatenate([order[choice : choice + 1], order[:choice], order[choice + 1 :]])
        return Placement(int(order[0]), policy.name, order, inputs, index, scores, sample_times, choice > 0)

    def inputs_for(self, job: Job, policy: RoutingPolicy, now: float) -> tuple[Floats, Floats]:
        """[site, input], and the time of each site's newest usable sample."""
        loads, sample_times = self.filters.read(now)
        inputs = np.zeros((len(self.sites), column.INPUTS))
        inputs[:, : column.LOAD_INPUTS] = loads
        inputs[:, column.RUNNING : column.OWN_SHARE] = self.ledger.shares(self.rows, sample_times)
        inputs[:, column.OWN_SHARE] = self._for_size(job.size)[0]
        if (origin := self.rows.get(job.origin or "")) is not None:
            inputs[:, column.TRANSFER] = np.log1p(self._transfer_seconds / self._typical_seconds(job, policy))
            inputs[:, column.AWAY] = 1
            inputs[origin, column.TRANSFER :] = 0
        return inputs, sample_times

    def _rows_in(self, policy: RoutingPolicy) -> Ints:
        if self._policy_rows is None or self._policy_rows[0] is not policy:
            self._policy_rows = policy, policy.rows_of(list(self.rows))
        return self._policy_rows[1]

    def _typical_seconds(self, job: Job, policy: RoutingPolicy) -> float:
        if known := policy.classes.get(job.job_class or ""):
            return known.typical_seconds
        if job.job_class in self._run_times:
            return self._run_times[job.job_class].typical_seconds
        return UNKNOWN_RUN_WINDOWS * self.window_seconds

    def _for_size(self, size: Resources) -> Floats:
        """[2, site]: the share of each site that a Job of this size takes, and the log of its price there."""
        key = tuple(size.items())
        if key not in self._by_size:
            if len(self._by_size) >= MAX_REMEMBERED_SIZES:
                self._by_size.clear()
            priced = size if any(size.values()) else ONE_CORE
            prices = [max(price_of(priced, site.prices_per_hour), 1e-12) for site in self.sites]
            self._by_size[key] = np.array([[site.share_of(size) for site in self.sites], np.log(prices)])
        return self._by_size[key]
