"""Flags, gin, progress and error messages."""
