"""The command-line interface. Dependencies are imported lazily, so that `--help` loads no numerical library."""
