"""The part of the per-event loop that keeps a model for each key."""
