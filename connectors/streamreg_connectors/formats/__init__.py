"""Formats: how records become columns."""
