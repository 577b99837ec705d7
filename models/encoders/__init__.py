"""The few-shot encoders. `registry` maps their names to their classes."""
