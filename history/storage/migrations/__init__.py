"""The Alembic environment. A changed table gets a new revision in `versions`."""
