"""Late labels: events are held by id until their labels come."""
