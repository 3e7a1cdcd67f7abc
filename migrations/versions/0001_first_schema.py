"""Datasets, jobs, models, memberships, aliases and keys."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def _required(name: str, *kind: Any, **options: Any) -> sa.Column[Any]:
    return sa.Column(name, *kind, nullable=False, **options)


def _numbered(name: str, *columns: Any) -> None:
    op.create_table(
        name,
        sa.Column("pk", sa.Integer, primary_key=True),
        _required("created_at", sa.Double),
        *columns,
        sqlite_autoincrement=True,
    )


def _public_id() -> sa.Column[Any]:
    return _required("id", sa.Text, unique=True)


def upgrade() -> None:
    _numbered(
        "datasets",
        _public_id(),
        _required("state", sa.Text, index=True),
        _required("touched_at", sa.Double),
        sa.Column("name", sa.Text),
        _required("rows", sa.BigInteger),
        _required("columns", sa.JSON),
        _required("warnings", sa.JSON),
        sa.Column("owner", sa.Text, unique=True),
    )
    op.create_table(
        "dataset_chunks",
        _required("dataset_pk", sa.Integer, sa.ForeignKey("datasets.pk"), primary_key=True),
        _required("first_row", sa.BigInteger, primary_key=True),
        _required("rows", sa.Integer),
        _required("parquet", sa.LargeBinary),
    )
    op.create_table(
        "dataset_sources",
        *(
            _required(
                name, sa.Integer, sa.ForeignKey("datasets.pk", ondelete="CASCADE"), primary_key=True
            )
            for name in ("source_pk", "dataset_pk")
        ),
    )
    _numbered(
        "jobs",
        _public_id(),
        _required("kind", sa.Text),
        _required("status", sa.Text, index=True),
        _required("spec", sa.JSON),
        _required("fraction", sa.Double),
        _required("message", sa.Text),
        *(_required(name, sa.Integer) for name in ("attempts", "crashes", "sends")),
        _required("due_at", sa.Double),
        sa.Column("model_id", sa.Text),
        sa.Column("dataset_id", sa.Text),
        sa.Column("error", sa.JSON),
        sa.Column("started_at", sa.Double),
        sa.Column("finished_at", sa.Double),
    )
    _numbered(
        "models",
        _public_id(),
        _required("state", sa.Text, index=True),
        _required("touched_at", sa.Double),
        sa.Column("name", sa.Text),
        _required("kind", sa.Text),
        _required("job_id", sa.Text),
        _required("dataset_id", sa.Text, index=True),
        sa.Column("memberships_state", sa.Text),
        _required("summary", sa.JSON),
        _required("document", sa.Text),
    )
    op.create_table(
        "memberships",
        _required("model_pk", sa.Integer, primary_key=True),
        _required("position", sa.Integer, primary_key=True),
        _required("person_id", sa.Text),
        _required("segment", sa.SmallInteger),
        *(sa.Column(f"probability_{k}", sa.Double) for k in range(1, 21)),
        sa.Index("ix_memberships_model_pk_person_id", "model_pk", "person_id"),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "aliases",
        _required("name", sa.Text, primary_key=True),
        _required("model_id", sa.Text, sa.ForeignKey("models.id"), index=True),
        _required("updated_at", sa.Double),
    )
    _numbered(
        "alias_history", _required("name", sa.Text, index=True), sa.Column("model_id", sa.Text)
    )
    _numbered(
        "api_keys",
        _public_id(),
        sa.Column("name", sa.Text),
        _required("scopes", sa.JSON),
        _required("digest", sa.Text, unique=True),
        sa.Column("revoked_at", sa.Double),
    )
    op.create_table(
        "first_answers",
        _required("key_id", sa.Text, primary_key=True),
        _required("idempotency_key", sa.Text, primary_key=True),
        _required("fingerprint", sa.Text),
        _required("answer", sa.JSON),
        _required("created_at", sa.Double, index=True),
    )
