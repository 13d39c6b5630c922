"""The jobs table. A released migration is never edited."""

import sqlalchemy as sa
from alembic import op

revision = "2"
down_revision = "1"


def upgrade() -> None:
    op.create_table(
        "jobs",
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
    )
    op.create_index("jobs_by_time", "jobs", ["time"])
    op.create_index("jobs_by_uid", "jobs", ["uid"], unique=True)
