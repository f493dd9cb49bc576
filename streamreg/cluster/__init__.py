"""One model learned by many workers, on Ray."""
