"""Solvers that fit a model to all of its events at once, in passes over a temporary file."""
