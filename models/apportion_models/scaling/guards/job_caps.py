"""Keep the bids of waiting Jobs within their tenants' caps."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

from apportion_models.allocation.job_bids import JobBid, JobOffers
from apportion_models.domain.observation import App
from apportion_models.units import Resources


def within_caps(offers: JobOffers, apps: Sequence[App], jobs: Mapping[str, Resources]) -> JobOffers:
    """Jobs bid, in their order, with what their namespace's apps and running Jobs leave of its cap on value.

    To scale them all down together would let a long queue make each of its Jobs worthless, and its team's apps too.
    """
    if not (offers.bids or offers.turn):
        return offers
    claimed = defaultdict(float, offers.running_value_per_hour)
    for app in apps:
        if app.tenant.max_value_per_hour is not None:
            claimed[app.namespace] += app.range_per_hour

    def capped(bid: JobBid) -> JobBid:
        if (cap := bid.tenant.max_value_per_hour) is None:
            return bid
        return bid._replace(value_per_hour=min(bid.value_per_hour, max(cap - claimed[bid.namespace], 0)))

    turn = offers.turn._replace(bid=capped(offers.turn.bid)) if offers.turn else None
    bids, taken = [], defaultdict(Counter[str], {namespace: Counter(size) for namespace, size in jobs.items()})
    for bid in map(capped, offers.bids):
        own = taken[bid.namespace]
        caps = (bid.tenant.max_resources or {}).items()
        if all(own[name] + bid.size[name] <= cap for name, cap in caps if bid.size.get(name)):
            own.update(bid.size)
            claimed[bid.namespace] += bid.value_per_hour
            bids.append(bid)
    return offers._replace(bids=bids, turn=turn)
