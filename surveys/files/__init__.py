"""File input, read options and table output."""
