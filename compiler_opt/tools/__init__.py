"""ml-compiler-opt's script paths."""
