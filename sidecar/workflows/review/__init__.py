"""`sidecar review`: logged cases in front of an outside grader, who sees neither answer."""
