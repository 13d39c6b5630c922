"""This package keeps the logs of transitions and of routed Jobs, under a schema that Alembic versions."""
