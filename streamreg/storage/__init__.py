"""The checkpoint file and its folder."""
