"""Kinds of work, the readings of queues and demand, and the bids of Jobs. A released migration is never edited.

Every column may be null, so no row is rewritten, and an older operator that still leads can go on appending.
"""

import sqlalchemy as sa
from alembic import op

revision = "4"
down_revision = "3"


def upgrade() -> None:
    op.add_column("transitions", sa.Column("kind", sa.Text))
    for name in ("backlog_messages", "in_flight_messages", "completions_per_second", "demanded_replicas"):
        op.add_column("transitions", sa.Column(name, sa.Double))
    op.add_column("jobs", sa.Column("sla", sa.Text))
    for name in ("bid_per_hour", "expected_seconds", "due"):
        op.add_column("jobs", sa.Column(name, sa.Double))
