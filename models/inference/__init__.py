"""Inference: site models and their releases, location events, and zone presence."""
