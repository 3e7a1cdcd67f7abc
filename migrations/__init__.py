"""Alembic's one history, for Postgres and SQLite alike."""
