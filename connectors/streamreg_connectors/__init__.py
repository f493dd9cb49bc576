"""Bytes in, Arrow batches and positions out; and sinks. Knows nothing of models."""
