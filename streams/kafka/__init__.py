"""The Kafka consumers, producers and admin calls that all fewfix processes share, and their configuration."""
