"""The baseline programs for the throughput benchmark. Each consumes the scans topic that is passed to it."""
