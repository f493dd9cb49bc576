"""What the engine and the connectors both build on: options, errors, compiled code, and reading a cell."""
