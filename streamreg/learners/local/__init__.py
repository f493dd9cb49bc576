"""Locally weighted regression on the most recent events."""
