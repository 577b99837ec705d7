"""Message schemas, settings, topic names and serialization. Imports neither Kafka clients nor the models."""
