"""`compiler-opt-cc`: applies a policy directory inside any build.

It starts once per compile, so its modules import only what is built in or already loaded: `_signal`
for `signal`, `os.path` for `pathlib`. What is slow is imported where it is needed.
"""
