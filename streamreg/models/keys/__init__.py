"""A model for each value of `--by`: the global model, and a correction that the key's own events teach."""
