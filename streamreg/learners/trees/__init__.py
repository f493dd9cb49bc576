"""Boosted trees on top of an online learner, which is here called the line."""
