"""A correction for each key, around any linear learner, which is here called the global model.

`rule.py` has the update, and `kernel.py` the order in which an event goes through the other modules.
"""
