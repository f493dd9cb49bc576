"""Online Newton and recursive least squares."""
