"""Memberships are stored a thousand people to a row, and a view gives the old table's columns."""

import json

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"

_SEGMENTS = range(1, 21)
_ARRAYS = ("person_ids", "segments", "probabilities")
_COLUMNS = ", ".join(f"probability_{k}" for k in _SEGMENTS)

# OFFSET 0 keeps Postgres from parsing a block again for each person in it.
_POSTGRES = f"""
SELECT model_pk, position + CAST(n AS integer) - 1, person_id, segment[n],
       {", ".join(f"chances[n][{k}]" for k in _SEGMENTS)}
FROM membership_blocks,
LATERAL (SELECT CAST(translate(segments, '[]', '{{}}') AS smallint[]) AS segment,
                CAST(replace(replace(probabilities, '[', '{{'), ']', '}}') AS float8[]) AS chances
         OFFSET 0) AS parsed,
json_array_elements_text(CAST(person_ids AS json)) WITH ORDINALITY AS people (person_id, n)
"""
_SQLITE = f"""
SELECT model_pk, position + key,
       json_extract(person_ids, '$[' || key || ']'), json_extract(segments, '$[' || key || ']'),
       {", ".join(f"json_extract(value, '$[{k - 1}]')" for k in _SEGMENTS)}
FROM membership_blocks, json_each(probabilities)
"""


def upgrade() -> None:
    connection = op.get_bind()
    postgres = connection.dialect.name == "postgresql"
    blocks = op.create_table(
        "membership_blocks",
        sa.Column("model_pk", sa.Integer, primary_key=True),
        sa.Column("position", sa.Integer, primary_key=True),
        *(sa.Column(name, sa.Text, nullable=False) for name in _ARRAYS),
    )
    for name in _ARRAYS * postgres:  # compressing would take longer than all the rest
        op.execute(f"ALTER TABLE membership_blocks ALTER {name} SET STORAGE EXTERNAL")

    spans = "SELECT DISTINCT model_pk, position / 1000 * 1000 FROM memberships"
    people = sa.text(
        f"SELECT person_id, segment, {_COLUMNS} FROM memberships WHERE model_pk = :model_pk "
        "AND position BETWEEN :position AND :position + 999 ORDER BY position"
    )
    for model_pk, position in connection.exec_driver_sql(spans).all():
        key = {"model_pk": model_pk, "position": position}
        ids, segments, *chances = zip(*connection.execute(people, key), strict=True)
        used = [*zip(*(own for own in chances if own[0] is not None), strict=True)]
        texts = (
            json.dumps(own, separators=(",", ":"), ensure_ascii=False)
            for own in (ids, segments, used)
        )
        connection.execute(blocks.insert(), key | dict(zip(_ARRAYS, texts, strict=True)))

    op.drop_table("memberships")
    op.execute(
        f"CREATE VIEW memberships (model_pk, position, person_id, segment, {_COLUMNS}) AS "
        + (_POSTGRES if postgres else _SQLITE)
    )
