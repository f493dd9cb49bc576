"""Turns options into running jobs: the only place that wires the parts together."""
