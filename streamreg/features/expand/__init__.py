"""Third stage: bins, powers and crosses are added, as the options name them or `--expand` chooses them."""
