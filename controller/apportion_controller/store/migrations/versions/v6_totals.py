"""Hourly totals for reports. A released migration is never edited.

The table starts empty, so a large store migrates at once. The operator then adds up the older transitions in the
background, before it deletes any of them.
"""

import sqlalchemy as sa
from alembic import op

revision = "6"
down_revision = "5"


def upgrade() -> None:
    op.create_table(
        "hourly_totals",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True),
        sa.Column("time", sa.Double, nullable=False),
        sa.Column("end", sa.Double, nullable=False),
        sa.Column("pool", sa.Text, nullable=False),
        sa.Column("namespace", sa.Text, nullable=False),
        sa.Column("app", sa.Text, nullable=False),
        sa.Column("active", sa.Boolean, nullable=False),
        sa.Column("seconds", sa.Double, nullable=False),
        sa.Column("replica_seconds", sa.Double, nullable=False),
        sa.Column("cost", sa.Double, nullable=False),
        sa.Column("short_seconds", sa.Double, nullable=False),
        sa.Column("measured_seconds", sa.Double, nullable=False),
        sa.Column("value_lost", sa.Double, nullable=False),
        sa.Column("over_slo_seconds", sa.Double, nullable=False),
        sa.Column("arrivals", sa.Double, nullable=False),
        sa.Column("held", sa.Text, nullable=False),
        sa.Column("lost_to", sa.Text, nullable=False),
    )
    op.create_index("hourly_totals_by_time", "hourly_totals", ["time", "pool", "namespace", "app"], unique=True)
