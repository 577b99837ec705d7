"""Fault injection, malformed input and soak tests against real processes on loopback. See docs/guarantees.md."""
