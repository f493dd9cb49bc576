"""Prometheus metrics and the HTTP API, both reading an immutable snapshot."""
