"""The HTTP routes around the pipeline, metrics, and the process's life."""
