"""Stochastic gradient descent with one classic optimizer."""
