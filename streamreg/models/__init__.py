"""Learners, and the models that give their weights and classes names."""
