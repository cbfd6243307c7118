"""Working from recorded consults: fixtures, the offline check, replay, backfill and audits."""
