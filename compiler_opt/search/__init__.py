"""Finds changes to a policy that make one program smaller."""
