"""A search's tasks and its front."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.create_table(
        "candidates",
        sa.Column("job_pk", sa.Integer, sa.ForeignKey("jobs.pk"), primary_key=True),
        sa.Column("position", sa.Integer, primary_key=True),
        sa.Column("status", sa.Text, nullable=False, index=True),
        *(
            sa.Column(name, sa.Integer, nullable=False)
            for name in ("generation", "attempts", "crashes", "sends")
        ),
        sa.Column("due_at", sa.Double, nullable=False),
        sa.Column("task", sa.JSON, nullable=False),
        sa.Column("found", sa.JSON),
        sa.Column("shown", sa.JSON),
        sa.Column("revises", sa.Integer),
        sa.Column("model_id", sa.Text),
        sa.Column("finished_at", sa.Double),
    )
    op.create_table(
        "fronts",
        sa.Column("job_pk", sa.Integer, sa.ForeignKey("jobs.pk"), primary_key=True),
        sa.Column("position", sa.Integer, primary_key=True),
        sa.Column("model_id", sa.Text, nullable=False),
        sa.Column("pick", sa.Boolean, nullable=False),
        sa.Column("shown", sa.JSON, nullable=False),
    )
