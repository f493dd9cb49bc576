"""An Arrow batch becomes the arrays that the loop reads."""
