"""Statistics and verdicts. No I/O and no sentences."""
