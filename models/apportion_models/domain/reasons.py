"""The reasons that conditions, events and commands give, and the groups of them that change what happens.

To find why an app was held, look its reason up here and search for the member's name. Only the condition Limited
takes its reasons from elsewhere: they are the members of `Limit`, in `scaling/decision.py`.
"""

from enum import StrEnum


class Reason(StrEnum):
    """A cause in one word. The values are public API, so add to them but never change one."""

    # An app is held or excluded, because of how it or its pool is declared.
    CURVE_MISMATCH = "CurveMismatch"
    CURVE_NOT_FOUND = "CurveNotFound"
    DUPLICATE_TARGET = "DuplicateTarget"
    INVALID_ANNOTATION = "InvalidAnnotation"
    INVALID_SPEC = "InvalidSpec"
    NAMESPACE_NOT_ADMITTED = "NamespaceNotAdmitted"
    NO_NODES = "NoNodes"
    NO_REQUESTS = "NoRequests"
    POOL_NOT_FOUND = "PoolNotFound"
    POOL_TOO_LARGE = "PoolTooLarge"
    POOLS_OVERLAP = "PoolsOverlap"
    RAW_QUERIES_FORBIDDEN = "RawQueriesForbidden"
    REPLICA_TOO_LARGE = "ReplicaTooLarge"

    # An app is held or excluded, because its workload is missing or is not ours to change.
    REPLICAS_REVERTED = "ReplicasReverted"
    RIVAL_AUTOSCALER = "RivalAutoscaler"
    SCALE_FAILED = "ScaleFailed"
    SCALED_TO_ZERO = "ScaledToZero"
    TARGET_NOT_FOUND = "TargetNotFound"
    TARGET_NOT_SCALABLE = "TargetNotScalable"
    TARGET_UNREADABLE = "TargetUnreadable"

    # An app is held, because Prometheus gave no answer.
    PROMETHEUS_UNREACHABLE = "PrometheusUnreachable"
    QUERY_FAILED = "QueryFailed"
    QUERY_TIMED_OUT = "QueryTimedOut"
    REPLY_TOO_LARGE = "ReplyTooLarge"
    SECRET_INVALID = "SecretInvalid"
    SECRET_UNREADABLE = "SecretUnreadable"
    UNAUTHORIZED = "Unauthorized"

    # An app is held, because the answer cannot be believed.
    AMBIGUOUS_DATA = "AmbiguousData"
    INVALID_DATA = "InvalidData"
    NO_DATA = "NoData"
    STALE_DATA = "StaleData"
    WINDOW_TOO_SHORT = "WindowTooShort"

    # An app may grow but not shrink, because its reading may be too low.
    NO_READY_PODS = "NoReadyPods"
    PARTIAL_DATA = "PartialData"

    # Some of an app's pods do not serve, or do not leave.
    NEVER_ENDING = "NeverEnding"
    NEVER_READY = "NeverReady"
    NOT_CREATED = "NotCreated"
    UNSCHEDULABLE = "Unschedulable"
    WAITING_FOR_NODE = "WaitingForNode"

    # An app's metrics are usable, but could be better.
    ABOVE_LAST_EDGE = "AboveLastEdge"
    BETWEEN_EDGES = "BetweenEdges"
    LABEL_MISSING = "LabelMissing"
    NOT_CONFIGURED = "NotConfigured"
    PODS_WITHOUT_TRAFFIC = "PodsWithoutTraffic"

    # The state of an app, a pool or an SLACurve, and what was done to it.
    ACTIVE = "Active"
    FLOORS_EXCEED_CAPACITY = "FloorsExceedCapacity"
    NO_NODE_CAME = "NoNodeCame"
    OVER_CAP = "OverCap"
    PAUSED = "Paused"
    SCALED_DOWN = "ScaledDown"
    SCALED_UP = "ScaledUp"
    SHADOW = "Shadow"
    SHARING = "Sharing"
    STORE_FAILED = "StoreFailed"
    SUSPENDED = "Suspended"
    VALID = "Valid"

    # A trained model does not decide.
    CURVE_CHANGED = "CurveChanged"
    DEMOTED = "Demoted"
    IMAGE_CHANGED = "ImageChanged"
    MODEL_CORRUPT = "ModelCorrupt"
    MODEL_NOT_FOUND = "ModelNotFound"
    MODEL_UNREADABLE = "ModelUnreadable"
    NOT_ADAPTIVE = "NotAdaptive"
    PINNED_TO_HAND_INDEX = "PinnedToHandIndex"
    PINNED_TO_QUEUEING = "PinnedToQueueing"
    POLICY_QUEUEING = "PolicyQueueing"
    TIMING_CHANGED = "TimingChanged"
    UNKNOWN_FORMAT = "UnknownFormat"
    WARMING_UP = "WarmingUp"

    # Where a trained model stands. With ACTIVE and DEMOTED, and but for PINNED, these are also its phases.
    AWAITING_VERDICT = "AwaitingVerdict"
    CANDIDATE = "Candidate"
    INVALID = "Invalid"
    PINNED = "Pinned"
    PROMOTED = "Promoted"
    REJECTED = "Rejected"
    ROLLED_BACK = "RolledBack"
    STALE = "Stale"
    SUPERSEDED = "Superseded"
    TRIAL = "Trial"

    # What became of a Job, and the state of a site.
    DRAINING = "Draining"
    EXPECTED = "Expected"
    LEFT_ALONE = "LeftAlone"
    MEASURED = "Measured"
    NO_SITE_FITS = "NoSiteFits"
    NO_SITES = "NoSites"
    NOT_SUSPENDED = "NotSuspended"
    POOL_SUSPENDED = "PoolSuspended"
    RELEASE_FAILED = "ReleaseFailed"
    ROUTED = "Routed"
    ROUTING = "Routing"

    # Only the commands `check`, `backtest` and `train` give these.
    ABOVE_PARTITIONS = "AbovePartitions"
    BATCH = "Batch"
    BETTER_HISTOGRAM = "BetterHistogram"
    FAILURES_FOUND = "FailuresFound"
    GRACE_TOO_SHORT = "GraceTooShort"
    MISSING_PERMISSION = "MissingPermission"
    NO_REPLICA_HISTORY = "NoReplicaHistory"
    NOT_FOUND = "NotFound"
    OBJECTIVE_MISSED = "ObjectiveMissed"
    OBJECTIVE_OUT_OF_REACH = "ObjectiveOutOfReach"
    PENALTY_TOO_LOW = "PenaltyTooLow"
    PERMISSIONS_UNKNOWN = "PermissionsUnknown"
    POOR_FIT = "PoorFit"
    PROBES_COUNTED = "ProbesCounted"
    READING = "Reading"
    SCHEDULED = "Scheduled"
    SLOW_ROUTE = "SlowRoute"
    SUGGESTED_METRICS = "SuggestedMetrics"
    SUGGESTED_OBJECTIVE = "SuggestedObjective"
    TOO_LITTLE_HISTORY = "TooLittleHistory"
    TOO_LITTLE_TRAFFIC = "TooLittleTraffic"


# With these the workload is not ours to change, or a change could not be counted against the pool. Such an app is not
# even pinned, or raised to its minimum.
UNTOUCHABLE_REASONS = frozenset(
    {
        Reason.INVALID_ANNOTATION,
        Reason.NO_NODES,
        Reason.NO_REQUESTS,
        Reason.POOLS_OVERLAP,
        Reason.POOL_TOO_LARGE,
        Reason.REPLICA_TOO_LARGE,
        Reason.SCALED_TO_ZERO,
        Reason.TARGET_UNREADABLE,
    }
)
# These are the fault of Prometheus or of our login, and never of a query, so the pool's status shows them too.
SERVER_REASONS = frozenset(
    {Reason.PROMETHEUS_UNREACHABLE, Reason.UNAUTHORIZED, Reason.SECRET_INVALID, Reason.SECRET_UNREADABLE}
)
# These will not pass until someone changes a resource, so `kubectl wait` and Flux should stop waiting.
STALLING_REASONS = frozenset(
    {
        Reason.CURVE_MISMATCH,
        Reason.DUPLICATE_TARGET,
        Reason.INVALID_ANNOTATION,
        Reason.INVALID_SPEC,
        Reason.NAMESPACE_NOT_ADMITTED,
        Reason.NO_REQUESTS,
        Reason.POOLS_OVERLAP,
        Reason.POOL_TOO_LARGE,
        Reason.REPLICA_TOO_LARGE,
        Reason.RAW_QUERIES_FORBIDDEN,
        Reason.RIVAL_AUTOSCALER,
        Reason.TARGET_NOT_SCALABLE,
    }
)
# A condition that is false for one of these reasons is no cause for a warning.
HARMLESS_REASONS = frozenset(
    {
        Reason.WARMING_UP,
        Reason.PINNED_TO_QUEUEING,
        Reason.PINNED_TO_HAND_INDEX,
        Reason.POLICY_QUEUEING,
        Reason.WAITING_FOR_NODE,
    }
)
