"""Parquet is compressed already, and Postgres's second try takes most of the time to store it."""

from alembic import op

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    if op.get_bind().dialect.name == "postgresql":
        op.execute("ALTER TABLE dataset_chunks ALTER parquet SET STORAGE EXTERNAL")
