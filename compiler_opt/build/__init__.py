"""Compiles and links a program under a policy, on this machine or on a cluster."""
