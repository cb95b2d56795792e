"""Runs commands as a user does."""

import subprocess
import sys

# Enough learning for the test programs, in a few seconds.
QUICK = [
    "CloningSettings.steps=150",
    "TrainingSettings.rounds=1",
    "SearchSettings.steps_per_kind=2",
    "SearchSettings.trials_per_step=2",
]
_IMPATIENT = " ".join(f"--gin_bindings={b}" for b in [*QUICK, "SearchSettings.steps_per_kind=1"])
# For shell scripts. The search gives up sooner than for a user, since test programs have few calls.
IMPATIENT = f"""compiler-opt() {{
  [[ $1 == shrink ]] && set -- "$1" --noadvise "${{@:2}}"
  [[ $1 == check || $EVERY_KIND ]] || set -- "$1" --kinds=inlining "${{@:2}}"
  command compiler-opt "$@" --num_workers=1 {_IMPATIENT}
}}
"""
# The other kinds take three times as many compiles.
WITH_EVERY_KIND = f"EVERY_KIND=yes\n{IMPATIENT}"
# For tests of what surrounds a trainer.
BRIEFLY = "--gin_bindings=CloningSettings.steps=100"


def line(name, *arguments, **flags):
    """`name` is a console script, or `compiler-opt` and a subcommand."""
    module, *subcommand = name.replace("compiler-opt", "main").split()
    start = [sys.executable, "-c", f"from compiler_opt.cli.{module} import main; main()"]
    if subcommand in (["shrink"], ["tune"]) and "--kinds" not in str(arguments):
        flags.setdefault("kinds", "inlining")  # The others have tests of their own.
        flags.setdefault("num_workers", 1)  # More would get more trials in each step.
    if subcommand == ["shrink"]:
        flags.setdefault("advise", False)
    for flag, values in flags.items():
        values = values if isinstance(values, list) else [values]
        arguments += tuple(f"--{flag}={value}" for value in values)
    return [*start, *subcommand, *map(str, arguments)]


def run(name, *arguments, cwd=None, **flags):
    finished = subprocess.run(
        line(name, *arguments, **flags), cwd=cwd, capture_output=True, text=True, timeout=300
    )
    assert "Traceback" not in finished.stderr, finished.stderr
    return finished


def succeed(name, *arguments, **flags):
    finished = run(name, *arguments, **flags)
    assert finished.returncode == 0, finished.stderr
    return finished


def fail(name, *arguments, **flags):
    """Returns the error message."""
    finished = run(name, *arguments, **flags)
    assert finished.returncode != 0 and "error: " in finished.stderr, finished.stderr
    return finished.stderr


class Silent:
    """A `Progress` that keeps what it is told."""

    def __init__(self):
        self.gains, self.failures, self.messages = [], [], []
        self.gain, self.failure, self.say = (
            self.gains.append,
            self.failures.append,
            self.messages.append,
        )

    def stage(self, name):
        pass

    def advance(self, done, total):
        pass
