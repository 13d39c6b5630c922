"""The whole reading of a kind of work that the other columns cannot hold. A released migration is never edited.

The column may be null, so no row is rewritten, and an older operator that still leads can go on appending.
"""

import sqlalchemy as sa
from alembic import op

revision = "5"
down_revision = "4"


def upgrade() -> None:
    op.add_column("transitions", sa.Column("figures", sa.Text))
