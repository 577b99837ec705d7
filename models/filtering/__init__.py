"""Per-device preprocessing: admission control, aggregation of sightings and CSI packets, Kalman filter."""
