"""Earning a successor its own gates, under the terms of the old ones."""
