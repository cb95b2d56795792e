"""Child processes and their cancellation, the process pool, and atomic files."""
