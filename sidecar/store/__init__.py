"""What is stored with a log: its segments, archive, withdrawals and plans. The only reader of records."""
