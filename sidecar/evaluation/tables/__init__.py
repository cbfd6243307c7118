"""Users' files as columns."""
