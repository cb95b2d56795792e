"""Finds out how a build links its programs. `discover.py` is the way in."""
