"""What a model server adds to an interval's row, where SERVED counts first tokens and FAILED counts every failure."""

from apportion_loadgen.simulator.world import record
from apportion_models.specs.curve import Signal

SIGNALS: tuple[Signal, ...] = ("TimeToFirstToken", "InterTokenLatency", "Latency")
FIRST_TOKEN, BETWEEN_TOKENS, WHOLE_REQUEST = range(len(SIGNALS))
# vLLM's default buckets for each signal, in seconds.
# fmt: off
EDGES = (
    (0.001, 0.005, 0.01, 0.02, 0.04, 0.06, 0.08, 0.1, 0.25, 0.5, 0.75, 1.0, 2.5, 5.0, 7.5, 10.0, 20.0, 40.0, 80.0,
     160.0, 640.0, 2560.0),
    (0.01, 0.025, 0.05, 0.075, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.75, 1.0, 2.5, 5.0, 7.5, 10.0, 20.0, 40.0, 80.0),
    (0.3, 0.5, 0.8, 1.0, 1.5, 2.0, 2.5, 5.0, 10.0, 15.0, 20.0, 30.0, 40.0, 50.0, 60.0, 120.0, 240.0, 480.0, 960.0,
     1920.0, 7680.0),
)
# fmt: on
MOST_EDGES = max(map(len, EDGES))
MOST_OBJECTIVES = 4

(
    # Counted over the interval. A request that finds no Ready replica fails without being among those given up.
    PROMPT_TOKENS,
    GENERATED_TOKENS,
    GIVEN_UP,
    # Gauges at the interval's end, summed over the replicas that are Ready or still finish requests.
    ENGINES,
    RUNNING,
    WAITING,
    KV_SHARES,
    # Of those replicas: the largest batch, how many have requests waiting, and the batches of these.
    MOST_RUNNING,
    QUEUED_ENGINES,
    RUNNING_WHILE_QUEUED,
    # From here on, the true latency under each of the app's objectives.
    JUDGED,
) = range(record.BUCKETS, record.BUCKETS + 11)
# Then comes a histogram for each signal: its count, its sum, and the count within each edge.
COUNT, SUM, WITHIN = range(3)
HISTOGRAMS, HISTOGRAM_WIDTH = JUDGED + MOST_OBJECTIVES, WITHIN + MOST_EDGES
WIDTH = HISTOGRAMS + len(SIGNALS) * HISTOGRAM_WIDTH
