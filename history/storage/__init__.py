"""The database: its tables, migrations and writes. It does not depend on Kafka."""
