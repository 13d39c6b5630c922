"""The tables as they are now. Each change needs a migration, and a test checks that the two agree."""

import sqlalchemy as sa

VERSION_TABLE = "apportion_version"
# A row of `learning` is a hundred times as large as the others, so fewer go into one transaction.
LARGE_ROWS_AT_ONCE = 25

metadata = sa.MetaData()

transitions = sa.Table(
    "transitions",
    metadata,
    sa.Column("id", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True),
    sa.Column("time", sa.Double, nullable=False),
    sa.Column("pool", sa.Text, nullable=False),
    sa.Column("namespace", sa.Text, nullable=False),
    sa.Column("app", sa.Text, nullable=False),
    sa.Column("boundary", sa.Text),
    sa.Column("interval_seconds", sa.Double, nullable=False),
    sa.Column("window_seconds", sa.Double, nullable=False),
    sa.Column("revision", sa.Text, nullable=False),
    sa.Column("requests_per_second", sa.Double),
    sa.Column("latest_requests_per_second", sa.Double),
    sa.Column("failures_per_second", sa.Double),
    sa.Column("mean_latency_seconds", sa.Double),
    sa.Column("latency_seconds", sa.Double),
    sa.Column("percentile", sa.Double),
    sa.Column("histogram", sa.Text),
    sa.Column("customers", sa.Double),
    sa.Column("replicas", sa.Integer, nullable=False),
    sa.Column("ready_pods", sa.Integer, nullable=False),
    sa.Column("reporting_pods", sa.Double),
    sa.Column("starting_pods", sa.Integer, nullable=False),
    sa.Column("terminating_pods", sa.Integer, nullable=False),
    sa.Column("startup_seconds", sa.Double, nullable=False),
    sa.Column("price_per_replica_hour", sa.Double, nullable=False),
    sa.Column("controlled", sa.Boolean, nullable=False),
    sa.Column("policy", sa.Text, nullable=False),
    sa.Column("model", sa.Text, nullable=False),
    sa.Column("recommended_replicas", sa.Integer, nullable=False),
    sa.Column("desired_replicas", sa.Integer, nullable=False),
    sa.Column("action_replicas", sa.Integer, nullable=False),
    sa.Column("limit", sa.Text),
    sa.Column("reward_per_hour", sa.Double, nullable=False),
    sa.Column("kind", sa.Text),
    sa.Column("backlog_messages", sa.Double),
    sa.Column("in_flight_messages", sa.Double),
    sa.Column("completions_per_second", sa.Double),
    sa.Column("demanded_replicas", sa.Double),
    sa.Column("figures", sa.Text),
    sa.Index("transitions_by_time", "time"),
    sa.Index("transitions_by_app", "namespace", "app", "time"),
)

jobs = sa.Table(
    "jobs",
    metadata,
    sa.Column("id", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True),
    sa.Column("time", sa.Double, nullable=False),
    sa.Column("pool", sa.Text, nullable=False),
    sa.Column("namespace", sa.Text, nullable=False),
    sa.Column("job", sa.Text, nullable=False),
    sa.Column("uid", sa.Text, nullable=False),
    sa.Column("job_class", sa.Text),
    sa.Column("origin", sa.Text),
    sa.Column("requests", sa.Text, nullable=False),
    sa.Column("created", sa.Double, nullable=False),
    sa.Column("site", sa.Text, nullable=False),
    sa.Column("transfer_seconds", sa.Double, nullable=False),
    sa.Column("model", sa.Text, nullable=False),
    sa.Column("trial", sa.Text),
    sa.Column("block", sa.Integer),
    sa.Column("candidates", sa.Text, nullable=False),
    sa.Column("outcome", sa.Text),
    sa.Column("ended", sa.Double),
    sa.Column("sla", sa.Text),
    sa.Column("bid_per_hour", sa.Double),
    sa.Column("expected_seconds", sa.Double),
    sa.Column("due", sa.Double),
    sa.Index("jobs_by_time", "time"),
    sa.Index("jobs_by_uid", "uid", unique=True),
)

learning = sa.Table(
    "learning",
    metadata,
    sa.Column("id", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True),
    sa.Column("time", sa.Double, nullable=False),
    sa.Column("pool", sa.Text, nullable=False),
    sa.Column("app_key", sa.Text, nullable=False),
    sa.Column("identity", sa.Text, nullable=False),
    sa.Column("format_version", sa.Integer, nullable=False),
    sa.Column("checksum", sa.Text, nullable=False),
    sa.Column("data", sa.LargeBinary, nullable=False),  # Last, so that SQLite reaches the others without reading it.
    sa.Index("learning_by_time", "time"),
    sa.Index("learning_by_app", "app_key", unique=True),
)
