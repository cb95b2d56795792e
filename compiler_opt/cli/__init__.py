"""Flags, gin, progress and error messages."""

import time

# Time budgets count from here, before the slow imports.
STARTED = time.monotonic()
