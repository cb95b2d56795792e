"""`compiler-opt-cc`: applies a policy directory inside any build.

It starts once per compile, so its modules avoid imports that take a millisecond or more: they use
`os.path` for `pathlib`, and `_collections_abc`, which `os` has loaded, for `collections.abc`. What
is slow is imported where it is needed.
"""
