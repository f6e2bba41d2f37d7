"""Record the device that each worker computes on."""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    op.add_column("workers", sa.Column("hardware", sa.JSON(), nullable=False, server_default="{}"))
