"""Reads an ELF image: its functions, their calls, their sections and their use of the stack."""
