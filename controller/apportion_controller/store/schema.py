"""The tables as they are now. Each change needs a migration, and a test checks that the two agree."""

import sqlalchemy as sa

VERSION_TABLE = "apportion_version"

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
    sa.Index("transitions_by_time", "time"),
    sa.Index("transitions_by_app", "namespace", "app", "time"),
)
