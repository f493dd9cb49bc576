"""The trees of `--trees`, with the names of what they split on."""
