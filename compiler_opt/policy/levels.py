"""A policy starts from the heuristic of one -O level. One from -O2 makes an -Oz build larger."""

TIGHTEST = "-Oz"


def tightness(level: str) -> int:
    return {"-Os": 1, TIGHTEST: 2}.get(level, 0)


def suits(tuned_at: str, level: str) -> bool:
    return tightness(level) <= tightness(tuned_at)
