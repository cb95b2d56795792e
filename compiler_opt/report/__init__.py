"""Evaluation and its page."""
