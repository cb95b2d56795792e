"""The search for exceptions to a policy, in one program."""
