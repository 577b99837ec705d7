"""The filter, locate and trainer agents."""
