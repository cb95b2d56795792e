"""The flags that make a compile write more than its object, or put more than code in it."""

from collections.abc import Sequence

# Each flag maps to the number of arguments that follow it.
_SIDE_OUTPUTS = {
    **dict.fromkeys(["-MD", "-MMD", "-MP", "-sys-header-deps", "-module-file-deps"], 0),
    **dict.fromkeys(["-fembed-bitcode", "-gsplit-dwarf", "-fstack-usage", "-save-temps"], 0),
    **dict.fromkeys(["-ftime-trace", "-stats-file", "-save-stats", "-ftest-coverage"], 0),
    **dict.fromkeys(["-coverage-notes-file", "-fthin-link-bitcode"], 0),
    **dict.fromkeys(["-fsave-optimization-record", "-foptimization-record-file"], 0),
    **dict.fromkeys(["-MF", "-MT", "-MQ", "-MJ", "-dependency-file", "-dependency-dot"], 1),
    **dict.fromkeys(["-split-dwarf-file", "-split-dwarf-output", "-stack-usage-file"], 1),
    **dict.fromkeys(["-serialize-diagnostic-file", "--serialize-diagnostics"], 1),
    **dict.fromkeys(["-opt-record-file", "-opt-record-passes", "-opt-record-format"], 1),
    **dict.fromkeys(["-header-include-file", "-diagnostic-log-file", "-o"], 1),
}


def without_side_outputs(arguments: Sequence[str]) -> list[str]:
    """Also drops `-o`, so that the command writes nothing into the user's build."""
    kept: list[str] = []
    rest = iter(arguments)
    for argument in rest:
        name, joined, _ = argument.partition("=")
        if name not in _SIDE_OUTPUTS or kept[-1:] == ["-mllvm"]:
            kept.append(argument)
            continue
        if kept[-1:] == ["-Xclang"]:
            kept.pop()
        if _SIDE_OUTPUTS[name] and not joined and next(rest, None) == "-Xclang":
            next(rest, None)
    return kept
