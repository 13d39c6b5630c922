"""The transition log, under a schema that Alembic versions."""
