"""The project's vocabulary as plain values, the stored formats and the gate. No I/O."""
