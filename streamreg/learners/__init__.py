"""Learners, a folder for each kind, and the parts that they share. They work on arrays and know no names."""
