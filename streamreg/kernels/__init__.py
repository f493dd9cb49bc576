"""The compiled per-event loop and its parts."""
