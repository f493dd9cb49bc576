"""Conformal prediction intervals, learned from a regression's errors. They see predictions, never a learner.

    bound = prediction ± scale · reach

`scale.py` forecasts the size of an event's error, and `quantiles.py` learns how many scales an interval must reach.
"""
