"""The offline check of a fixture: its contracts, targets and lock."""
