"""Writing, sealing, shipping and reading the log's segments."""
