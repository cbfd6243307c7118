"""Logs, outcomes, fixtures and users' files as one table of cases, labelled or not."""
