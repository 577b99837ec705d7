"""Readers of CSI capture logs and numpy archives."""
