"""The Python interface: estimators, and jobs."""
