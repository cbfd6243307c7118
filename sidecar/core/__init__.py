"""Values and their rules: the gate, effects, cases, outcomes, the guard, records and encodings. No I/O."""
