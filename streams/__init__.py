"""Stream processing on Kafka and Faust: the worker and its agents, the client, and the local broker."""
