"""`sidecar watch`: follow the log, run the guard on each gate in force, and withdraw one that does harm."""
