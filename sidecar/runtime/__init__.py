"""The consult pipeline and the oracles that it calls. No HTTP server."""
