"""Child processes: cancellation, timeouts, pause and resume."""
