"""Create the tables."""

import sqlalchemy as sa
from alembic import op

revision = "1"
down_revision = None


def upgrade() -> None:
    id_type = sa.BigInteger().with_variant(sa.Integer, "sqlite")
    op.create_table(
        "progress",
        sa.Column("source", sa.Text, primary_key=True),
        sa.Column("revision", sa.BigInteger, nullable=False),
        sa.Column("offsets", sa.JSON, nullable=False),
    )
    for table_name in ("devices", "zones"):
        op.create_table(
            table_name,
            sa.Column("id", id_type, primary_key=True),
            *(sa.Column(name, sa.Text, nullable=False) for name in ("site", "name")),
        )
        op.create_index(f"{table_name}_by_name", table_name, ["site", "name"], unique=True)
    op.create_table(
        "fixes",
        sa.Column("device_id", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("ts", sa.Double, primary_key=True),
        *(sa.Column(name, sa.Double, nullable=False) for name in ("until", "since")),
        sa.Column("fix_count", sa.Integer, nullable=False),
        sa.Column("stored_at", sa.Double, nullable=False),
        *(sa.Column(name, sa.Double) for name in ("x", "y", "radius")),
        sa.Column("status", sa.Text, nullable=False),
        *(sa.Column(name, sa.Text) for name in ("floor", "label", "zone")),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "visits",
        sa.Column("id", id_type, primary_key=True),
        *(sa.Column(name, sa.BigInteger, nullable=False) for name in ("device_id", "zone_id")),
        sa.Column("start_ts", sa.Double, nullable=False),
        sa.Column("end_ts", sa.Double),
        sa.Column("duration_class", sa.SmallInteger, nullable=False),
        sa.Column("stored_at", sa.Double),
    )
    op.create_table(
        "applied_events",
        sa.Column("digest", id_type, primary_key=True, autoincrement=False),
        sa.Column("stored_at", sa.Double, nullable=False),
    )
    for owner in ("device", "zone"):
        op.create_index(f"visits_by_{owner}", "visits", [f"{owner}_id", "duration_class", "start_ts"])
    for table_name in ("fixes", "visits", "applied_events"):
        op.create_index(f"{table_name}_by_age", table_name, ["stored_at"])
