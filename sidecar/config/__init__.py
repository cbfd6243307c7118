"""From a file and the environment to validated settings."""
