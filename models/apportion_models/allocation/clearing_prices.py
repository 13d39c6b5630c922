"""Prices for scarce resources, at which what the apps would buy just fits."""

import numpy as np

from apportion_models.arrays import Flags, Floats

# Each stage lets an app dither between counts whose surplus differs by this share of what a replica costs.
TEMPERATURES = (1.0, 0.3, 0.1, 0.03, 0.01, 0.003)
NEWTON_STEPS = 4
# Each step solves a system of this size.
MAX_JOINT_RESOURCES = 200


def clearing_prices(gains: Floats, sizes: Floats, room: Floats) -> Floats:
    """For `gains[app, extra replicas]`, `sizes[app, resource]` and `room[resource]`."""
    prices = np.zeros(len(room))
    for resource in range(len(prices)):
        prices[resource] = _clearing_price(gains, sizes, room, resource, prices, 0.0)
    if len(prices) == 1:
        return prices
    if len(prices) <= MAX_JOINT_RESOURCES:
        prices = _joint_prices(gains, sizes / np.maximum(room, 1), room > 0, prices * np.maximum(room, 1)) / np.maximum(
            room, 1
        )
    for resource in range(len(prices)):
        prices[resource] = _clearing_price(gains, sizes, room, resource, prices, 0.0)
    for resource in range(len(prices)):  # Lowering one price can overdraw another resource. Raising one cannot.
        prices[resource] = _clearing_price(gains, sizes, room, resource, prices, prices[resource])
    return prices


def _clearing_price(
    gains: Floats, sizes: Floats, room: Floats, resource: int, prices: Floats, at_least: float
) -> float:
    users, extras = sizes[:, resource] > 0, np.arange(gains.shape[1])
    size = sizes[users, resource]
    other_costs = np.delete(sizes[users], resource, axis=1) @ np.delete(prices, resource)
    surplus = gains[users] - other_costs[:, None] * extras
    use = size[:, None] * extras

    def fits(price: float) -> bool:
        return bool((surplus - price * use).argmax(axis=1) @ size <= room[resource])

    if fits(at_least):
        return at_least
    enough = 2 * float((surplus.max(axis=1) / size).max())
    too_low = enough * 1e-14
    for _ in range(20):
        middle = (too_low * enough) ** 0.5
        too_low, enough = (too_low, middle) if fits(middle) else (middle, enough)
    # The margin keeps a tie from falling the other way when the sums are taken in another order.
    return max(enough * (1 + 1e-9), at_least)


def _joint_prices(gains: Floats, sizes: Floats, room: Flags, prices: Floats) -> Floats:
    """Newton's method on the smoothed bound, in units where each resource has 1 or none.

    One price at a time is not enough. Apps use CPU and memory together, so each price can be right given the other
    while both are far from the best.
    """
    extras = np.arange(gains.shape[1], dtype=float)
    usual_gain = np.maximum(gains.max(axis=1) / np.maximum(gains.argmax(axis=1), 1), 1e-12)

    def smoothed(prices: Floats, blur: Floats) -> tuple[float, Floats]:
        surplus = gains - (sizes @ prices)[:, None] * extras
        best = surplus.max(axis=1, keepdims=True)
        weights = np.exp(np.maximum((surplus - best) / blur[:, None], -30))
        totals = weights.sum(axis=1)
        return float(best.sum() + blur @ np.log(totals) + prices @ room), weights / totals[:, None]

    for temperature in TEMPERATURES:
        costs = sizes @ prices
        blur = temperature * np.where(costs > 0, np.minimum(np.maximum(costs, 1e-12), usual_gain), usual_gain)
        bound, chances = smoothed(prices, blur)
        for _ in range(NEWTON_STEPS):
            bought = chances @ extras
            slope = room - bought @ sizes
            free = (prices > 0) | (slope < 0)
            if np.abs(slope[free]).max(initial=0) < 1e-4:
                break
            give = np.maximum(chances @ extras**2 - bought**2, 1e-4) / blur
            curvature = (sizes[:, free].T * give) @ sizes[:, free]
            step = np.zeros(len(prices))
            step[free] = np.linalg.solve(curvature + np.diag(1e-6 * curvature.diagonal() + 1e-30), -slope[free])
            for share in (1, 0.3, 0.1, 0.01):
                tried = np.maximum(prices + share * step, 0)
                if (result := smoothed(tried, blur))[0] < bound:
                    prices, (bound, chances) = tried, result
                    break
            else:
                break
    return prices
