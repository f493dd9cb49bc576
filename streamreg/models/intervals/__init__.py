"""Conformal prediction intervals, learned from a regression's errors. They see predictions, never a learner."""
