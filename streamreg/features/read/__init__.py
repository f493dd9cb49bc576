"""First stage: each cell of a batch is read as a number, a category, a time or words. It keeps no state."""
