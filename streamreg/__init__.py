"""Streaming online learning of linear models."""
