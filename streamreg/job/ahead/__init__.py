"""Compiling before the code is needed."""
