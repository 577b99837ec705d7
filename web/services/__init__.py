"""The state and the Kafka clients behind the HTTP routes."""
