"""Cross-validation, scoring and the report of `fewfix evaluate`."""
