"""Columnar batches, per-device state and the protocols that all encoders implement."""
