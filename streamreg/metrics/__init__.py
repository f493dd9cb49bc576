"""Scores of predictions, overall and over a rolling window."""
