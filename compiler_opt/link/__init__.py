"""Finds a build's links, runs them or the standard link, and reads the linked image.

Start at `link.py`, which links and measures. `spec.py` describes one of the user's links, and
`discovery/` finds those. `sizes.py`, `image.py` and `checks.py` read an image, with `elf/`.
"""
