"""Alembic runs this file. The connection comes from `Database`, inside a transaction."""

from alembic import context

from apportion_controller.store.schema import VERSION_TABLE

context.configure(connection=context.config.attributes["connection"], version_table=VERSION_TABLE)
context.run_migrations()
