"""Recorded and failing oracles, which give bytes to the real parsers."""
