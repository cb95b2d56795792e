"""Measures what the compiler's and the linker's own flags would save in the user's build."""
