"""Named state: fields are declared once, and their layout, checkpoint keys and merging follow."""
