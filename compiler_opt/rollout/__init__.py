"""The compilation runner, its pool, paired builds and credit."""
