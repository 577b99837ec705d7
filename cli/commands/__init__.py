"""The subcommands of `fewfix`. Their docstrings and option help are user documentation, in Markdown."""
