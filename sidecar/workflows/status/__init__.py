"""`sidecar status`: whether everything is fine, and what to do next, from the log alone."""
