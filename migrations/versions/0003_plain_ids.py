"""People's ids are compared byte by byte."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    if op.get_bind().dialect.name == "postgresql":
        op.alter_column("memberships", "person_id", type_=sa.Text(collation="C"))
