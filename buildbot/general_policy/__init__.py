"""Trains one policy on many Debian packages, for code that it has never seen."""
