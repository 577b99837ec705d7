"""A single-node Apache Kafka broker in a child process."""
