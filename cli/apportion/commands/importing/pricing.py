"""Find what an app's replicas cost, from which --tier sets its penalty."""

from collections.abc import Sequence
from functools import cached_property

from apportion.commands.importing.choices import DEFAULT_POOL, Choices
from apportion.commands.importing.notes import Notes, Topic
from apportion.inputs.manifests import Document
from apportion.inputs.templates import template_size
from apportion.inputs.validation import declared
from apportion.penalties import TIER_MULTIPLES, PeakCost, format_money
from apportion_models.errors import InputError
from apportion_models.specs.pool import DEFAULT_PRICES_PER_HOUR, CapacityPoolSpec
from apportion_models.units import Resources, is_device, parse_resources, price_of

_USUAL_POD = parse_resources({"cpu": 1, "memory": "2Gi"})
_USUAL_SERVER = parse_resources({"nvidia.com/gpu": 1})


class TierPricing:
    """Without --tier it looks at nothing, so that a pool's manifest cannot fail such an import."""

    def __init__(self, documents: Sequence[Document], choices: Choices, general: Notes) -> None:
        self._pools = [document for document in documents if document.body.get("kind") == "CapacityPool"]
        self._tier, self._pool_name, self._general = choices.tier, choices.pool or DEFAULT_POOL, general

    def penalty_per_hour(self, replicas: int, template: object, notes: Notes, *, on_gpus: bool) -> float | None:
        if self._tier is None:
            return None
        size = self._size(template, on_gpus, notes)
        cost = PeakCost(replicas, self._price_per_hour(size, notes))
        penalty = cost.penalty_per_hour(self._tier)
        notes.add(
            Topic.ASSUMED,
            f"The tier {self._tier} makes a penalty {TIER_MULTIPLES[self._tier]} times the hourly price of the most "
            "replicas that an app may have. `apportion check` proposes one from the replicas that it really runs.",
            f"a penalty of {format_money(penalty)}/h, from {replicas} replica{'s' * (replicas != 1)} "
            f"at {format_money(cost.replica_price_per_hour)}/h each",
        )
        return penalty

    def _size(self, template: object, on_gpus: bool, notes: Notes) -> Resources:
        if any((size := template_size(template)).values()):
            return size
        cause, mend = "was not seen", "Give it too"
        if template is not None:
            cause, mend = "has no requests that can be read", "Set them"
        guess = "1 GPU" if on_gpus else "1 core and 2 GiB"
        notes.add(
            Topic.ASSUMED,
            f"A replica is priced as {guess}, since the workload's manifest {cause}. {mend}, for a true penalty.",
        )
        return _USUAL_SERVER if on_gpus else _USUAL_POD

    def _price_per_hour(self, size: Resources, notes: Notes) -> float:
        prices = self._prices_per_hour
        for name in filter(is_device, size.keys() - prices.keys()):
            notes.add(Topic.NEXT, f"{name} has no price, so the penalty leaves it out. Add it to pricePerHour.")
        if price := price_of(size, prices):
            return price
        notes.add(
            Topic.ASSUMED,
            "The replicas are free at the pool's prices, and a penalty cannot be 0, so the default prices were used.",
        )
        return price_of(size, DEFAULT_PRICES_PER_HOUR) or price_of(_USUAL_POD, DEFAULT_PRICES_PER_HOUR)

    @cached_property
    def _prices_per_hour(self) -> dict[str, float]:
        pools, faults = declared(self._pools, "")
        for pool in pools:
            if pool.name == self._pool_name and isinstance(pool.spec, CapacityPoolSpec):
                self._general.add(Topic.ASSUMED, f"The prices are those of the CapacityPool {pool.name}.")
                return pool.spec.price_per_hour
        if faults:
            raise InputError(f"--tier needs the pool's prices, but {': '.join(faults[0])}")
        prices = ", ".join(f"{name} {price:g}" for name, price in DEFAULT_PRICES_PER_HOUR.items())
        others = " or ".join(pool.name for pool in pools)
        mend = f"If you mean {others}, give --pool." if pools else "If it sets others, give its manifest too."
        self._general.add(
            Topic.ASSUMED,
            f"The CapacityPool {self._pool_name} was not seen, so the prices are the defaults ({prices}). {mend}",
        )
        return DEFAULT_PRICES_PER_HOUR
