"""Boosted trees on top of an online learner, which is here called the line.

`state.py` lists what the trees may add to the line's margin, `mixing.py` learns how much of each to add, and
`leaves.py` learns the leaves' weights. `growing.py` has LightGBM grow the trees.
"""
