"""What the commands do: watch, review, check, backfill, audit, doctor and the demo."""
