"""From logs and users' files to a verdict: tables, evidence, grading and reports."""
