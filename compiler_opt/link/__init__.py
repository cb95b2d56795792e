"""Running a build's links or the standard one, with or without LTO, and reading the image."""
