"""A real local oracle, real text with outside labels, and a walk through the whole idea with them."""
