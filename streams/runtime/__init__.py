"""The agent interface, batches, state tables and metrics of a worker. Independent of Faust."""
