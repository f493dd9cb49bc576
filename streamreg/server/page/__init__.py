"""The live page at `/`, and the figures at `/status` that it draws."""
