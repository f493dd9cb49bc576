"""The default learner: eight experts, called lanes, whose weights are mixed into one θ."""
