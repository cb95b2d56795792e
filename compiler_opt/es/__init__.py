"""ml-compiler-opt's script path and gin files for evolution strategies."""
