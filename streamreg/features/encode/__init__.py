"""Second stage: columns, terms and classes get their indices, in the order of the events."""
