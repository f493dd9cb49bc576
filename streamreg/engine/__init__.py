"""The run loop and its commit."""
