"""What every command does alike: parse its flags, and turn errors into messages."""

import os
import signal
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NoReturn

from absl import flags, logging

from compiler_opt.errors import UserError, explain
from compiler_opt.process.cancellation import ProcessFailed

_ABSL_REPEAT = ";\n    repeat this option to specify a list of values"


class _PathParser(flags.ArgumentParser):
    def parse(self, argument: Any) -> Path | None:
        # The shell does not expand the tilde in --flag=~/x.
        return Path(argument).expanduser() if argument else None

    def flag_type(self) -> str:
        return "path"


class Command:
    """A command's own absl flags, so that commands can be imported side by side."""

    def __init__(self, name: str, summary: str | None) -> None:
        self.name = name
        self.summary = summary or ""
        self.flags = flags.FlagValues()
        self._required: list[str] = []

    def define(
        self,
        define: Callable[..., Any],
        name: str,
        default: Any,
        *help_and_more: Any,
        required: bool = False,
        **options: Any,
    ) -> None:
        """Adds a flag with one of absl's `DEFINE_` functions."""
        define(name, default, *help_and_more, flag_values=self.flags, **options)
        if required:
            self._required.append(name)

    def path(self, name: str, text: str, required: bool = False, default: Any = None) -> None:
        def define(*arguments: Any, **options: Any) -> None:
            flags.DEFINE(_PathParser(), *arguments, **options)

        self.define(define, name, default, text, required=required)

    def num_workers(self) -> None:
        cores = len(os.sched_getaffinity(0))
        self.define(flags.DEFINE_integer, "num_workers", cores, "Parallel jobs.", lower_bound=1)

    def run(
        self, body: Callable[[flags.FlagValues], None], arguments: Sequence[str] | None = None
    ) -> NoReturn:
        """Calls `body` with the parsed flags, and exits."""
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[attr-defined]
        try:
            self._parse(sys.argv[1:] if arguments is None else arguments)
            body(self.flags)
        except flags.Error as error:
            _exit(f"error: {error}\n  See {self.name} --help.", 2)
        except (UserError, ProcessFailed) as error:
            _exit(f"error: {error}", 1)
        except OSError as error:
            subject = f"{error.filename}: " if error.filename else ""
            _exit(f"error: {subject}{explain(error)}", 1)
        except KeyboardInterrupt:
            _exit("interrupted", 130)
        sys.exit(0)

    def _parse(self, arguments: Sequence[str]) -> None:
        if {"-h", "--help", "--helpfull", "--helpshort"} & set(arguments):
            print(f"usage: {self.name} [flags]\n\n{self.summary.strip()}\n")
            print(self._help())
            sys.exit(0)
        # absl's logging flags (--alsologtostderr, --verbosity) appear in existing scripts.
        for flag in flags.FLAGS.get_flags_for_module(logging):
            if flag.name not in self.flags:
                self.flags[flag.name] = flag
        if extra := self.flags([self.name, *arguments])[1:]:
            raise flags.Error(f"unexpected argument {extra[0]}")
        for name in self._required:
            if not self.flags[name].value:
                raise flags.Error(f"--{name} is required: {self.flags[name].help}")

    def _help(self) -> str:
        lines = []
        for name in self.flags:
            flag = self.flags[name]
            text = flag.help.replace(_ABSL_REPEAT, " May be repeated.")
            if name in self._required:
                text += " Required."
            elif flag.default not in (None, "", []):
                text += f" Default: {flag.default_unparsed}."
            lines += [f"  --{name}", flags.text_wrap(text, 80, indent=" " * 6)]
        return "\n".join(lines)


def _exit(message: str, status: int) -> NoReturn:
    print(message, file=sys.stderr)
    sys.exit(status)
