"""A correction for each key, around any linear learner."""
