"""What the trainer expects of each kind of work before it has seen a log, and how far it lets a log lead it."""

from dataclasses import dataclass

from apportion_models.curves.learned.load_features import DAILY_INPUTS, HOURLY_INPUTS, SETTING_INPUTS
from apportion_models.curves.queueing.adaptive_tuning import DEFAULT_TUNING
from apportion_models.curves.scaling_rule import CHANGE_TICKS

# An input that is divided by this has no say.
IGNORED_INPUT_SCALE = 1e9


@dataclass(frozen=True, kw_only=True)
class Habits:
    """The constants of training that differ between kinds of work."""

    twin_priors: tuple[tuple[float, float], ...]
    """The mean and the standard deviation of each parameter of the twin's fit."""
    steepness: float
    """Slow replies pile up in a window's worst interval. This is how steeply their share grows with log load."""
    negligible_load_share: float
    """The forecast takes load to be at least this share of one replica's knee."""
    forecast_steps: int
    forecast_weight_decay: float
    muted_inputs: tuple[tuple[range, float], ...]
    """Inputs of the forecast that are divided by a factor, so that only a strong pattern in them is learned."""
    queueing_shares: tuple[float, ...]
    """The weights that queueing's forecast may keep, as a guard against load that is new. The first is the safest."""
    trigger_price_shares: tuple[float, ...]
    fill_shares: tuple[float, ...]
    """Of the trigger's share."""
    keep_price_shares: tuple[float, ...]
    memories: tuple[float, ...]
    """In times that a replica takes to become Ready and warm."""
    change_ticks: float
    """When rules are compared, a change of count costs as much as the app's replicas do in this many ticks."""


PODS = Habits(
    twin_priors=((0.0, 0.1), (-3.7, 0.4), (0.4, 0.3), (0.3, 0.4), (-4.0, 2.0)),
    steepness=12.0,
    negligible_load_share=DEFAULT_TUNING.negligible_load_share,
    forecast_steps=1200,
    forecast_weight_decay=0.5,
    muted_inputs=(),
    queueing_shares=(0.25,),
    trigger_price_shares=(1.05, 1.6, 2.5, 4.5, 9.0),
    fill_shares=(1.0, 0.45, 0.15, 0.03),
    keep_price_shares=(1.0, 0.5, 0.2, 0.05),
    memories=(0.15, 0.5, 2.0, 10.0),
    change_ticks=CHANGE_TICKS,
)

# A log holds few start-up times of a model server, so a free hand would learn its accidents. The rules that wait for a
# replica to be worth many prices are for cold pods, and fail badly on the first long rise.
ENGINES = Habits(
    twin_priors=((0.0, 0.05), (-3.7, 0.3), (0.1, 0.1), (0.05, 0.1), (-6.0, 1.0)),
    steepness=3.0,
    negligible_load_share=0.1,
    forecast_steps=800,
    forecast_weight_decay=3.0,
    muted_inputs=((SETTING_INPUTS, IGNORED_INPUT_SCALE), (HOURLY_INPUTS, 2.0), (DAILY_INPUTS, IGNORED_INPUT_SCALE)),
    queueing_shares=(0.55, 0.2),
    trigger_price_shares=(1.8, 2.4),
    fill_shares=(1.0, 0.75),
    keep_price_shares=(1.0, 0.75),
    memories=(0.1, 0.3),
    change_ticks=0.5,
)
