"""How sure a learner is of its margins and weights, from the variances that it keeps for its steps."""
