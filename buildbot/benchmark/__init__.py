"""The benchmark projects and the commands behind every published figure."""
