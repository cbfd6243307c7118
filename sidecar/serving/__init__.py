"""The consult pipeline, the HTTP routes around it, metrics and the process's life."""
