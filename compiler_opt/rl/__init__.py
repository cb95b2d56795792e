"""ml-compiler-opt's script paths and gin files."""
