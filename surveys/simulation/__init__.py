"""Simulated buildings, CSI channels, devices and floor plan images."""
