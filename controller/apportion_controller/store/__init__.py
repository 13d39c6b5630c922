"""The logs of transitions and routed Jobs, under a schema that Alembic versions."""
