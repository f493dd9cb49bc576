"""Features from earlier events of the same key: `--lag` and `--rolling`."""
