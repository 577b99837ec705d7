"""Alembic runs this script, with the connection that `database.upgrade_schema` passes."""

from alembic import context

context.configure(connection=context.config.attributes["connection"])
context.run_migrations()
