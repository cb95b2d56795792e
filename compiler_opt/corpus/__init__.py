"""Build descriptions to modules, the corpus on disk, and flag edits."""
