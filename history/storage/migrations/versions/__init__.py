"""The revisions of the database schema. Never edit one that has been released."""
