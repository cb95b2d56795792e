"""Runs an LTO link with a policy in charge of its back ends."""

import concurrent.futures
import math
import os
import re
import signal
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from compiler_opt.clang import response_file, tools
from compiler_opt.clang.driver_command import DriverCommand, expand_response_files
from compiler_opt.errors import UserError
from compiler_opt.launcher.child import Child
from compiler_opt.link import linker_command, lto
from compiler_opt.link.bitcode_inputs import option_name
from compiler_opt.link.lto_options import Unsupported
from compiler_opt.link.workshop import Workshop
from compiler_opt.process.cancellation import CancellationManager, Cancelled, ProcessFailed


def real_linker(command: DriverCommand) -> str | None:
    """The lld that the driver would run. None if it runs no link that a policy can decide in."""
    with CancellationManager() as manager:
        try:
            linker = linker_command.resolve(manager, command).linker
            lto.require_lld(manager, linker)
            return linker
        except Unsupported as cause:
            _warn(command.named_output or "a.out", cause)
        except ProcessFailed:
            pass  # The driver will say so itself.
    return None


def link(policy: str, words: list[str]) -> int:
    """`words` run the linker itself. Returns its exit status, or minus the signal that ended it."""
    linker = str(tools.find("the linker", words[0]))
    try:
        arguments = expand_response_files(words[1:], ".")
    except ValueError as error:
        raise UserError(str(error)) from None
    ended: list[int] = []
    cause: Exception | None = None
    with CancellationManager() as manager:
        manager.follow_job_control()

        def end(number: int, _frame: object) -> None:
            ended.append(number)
            manager.cancel()

        for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM):
            if signal.getsignal(number) != signal.SIG_IGN:
                signal.signal(number, end)
        try:
            if split := lto.split(manager, linker, arguments, os.getcwd(), manager.scratch):
                _link_natively(manager, policy, linker, split)
                return 0
        except (Unsupported, ProcessFailed) as failure:
            cause = failure
        except Cancelled:
            return -ended[0]
    # If the link is at fault, this says so in the linker's own words.
    status = Child(words, {}, on_exit=lambda: None).wait()
    if cause and status == 0:
        _warn(linker_command.without_outputs(linker, arguments).output, cause)
    return status


def _link_natively(
    manager: CancellationManager, policy: str, linker: str, split: lto.Split
) -> None:
    clang = tools.find("clang", beside=Path(linker))
    folder = manager.scratch / "objects"

    def compile_one(back_end: lto.BackEnd) -> bytes:
        output = folder / back_end.name
        output.parent.mkdir(parents=True, exist_ok=True)
        flags = back_end.arguments()
        if split.dwo_folder:
            dwo = Path(split.dwo_folder, f"{split.back_ends.index(back_end)}.dwo").absolute()
            dwo.parent.mkdir(parents=True, exist_ok=True)
            flags += ["-split-dwarf-file", str(dwo), "-split-dwarf-output", str(dwo)]
        # A launcher each, since threads would make clang wait for the GIL at every question.
        launcher = [sys.executable, os.path.abspath(sys.argv[0])]
        launcher.append(f"--policy_path={os.path.abspath(policy)}")
        command = [*launcher, str(clang), *flags, "-o", back_end.name]
        where = {"cwd": folder, "env": {"TMPDIR": str(manager.scratch)}}
        try:
            manager.run(command, math.inf, stderr=None, **where)
        except ProcessFailed:
            raise UserError(f"cannot compile {back_end.name} for the link.") from None
        return output.read_bytes()

    largest_first = sorted(split.back_ends, key=lambda each: -each.files[".bc"].stat().st_size)
    with concurrent.futures.ThreadPoolExecutor(split.jobs) as threads:
        try:
            made = list(threads.map(compile_one, largest_first))
        except UserError:
            manager.cancel()
            raise
    objects = {each.name: content for each, content in zip(largest_first, made, strict=True)}
    words = Workshop(manager, clang, objects, manager.scratch).words(split.arguments)
    command = [linker, response_file.write(manager.scratch / "native", words)]
    with manager.start(command, math.inf, stdout=None, stderr=subprocess.PIPE) as process:
        warnings = process.communicate()[1]
        if process.returncode > 0:
            raise ProcessFailed(f"with the policy it fails.\n{os.fsdecode(warnings).rstrip()}")
    sys.stderr.buffer.write(warnings)
    sys.stderr.flush()
    _mend_dependencies(words, manager.scratch, split.replaced)


def _mend_dependencies(words: Sequence[str], scratch: Path, inputs: Sequence[str]) -> None:
    """Makes the linker's dependency file name the build's inputs, not our temporary ones."""

    def escaped(path: object) -> str:
        return re.sub(r"[ #]", r"\\\g<0>", str(path)).replace("$", "$$")

    for word, following in zip(words, [*words[1:], ""], strict=True):
        if option_name(word) == "dependency-file":
            path = Path(word.partition("=")[2] or following)
            rule, *stubs = os.fsdecode(path.read_bytes()).rstrip("\n").split("\n\n")
            kept = [line for line in rule.split(" \\\n ") if escaped(scratch) not in line]
            stubs = [stub for stub in stubs if escaped(scratch) not in stub]
            ours = list(map(escaped, dict.fromkeys(inputs)))
            parts = [" \\\n ".join([*kept, *ours]), *stubs, *(f"{each}:" for each in ours)]
            path.write_bytes(os.fsencode("\n\n".join(parts) + "\n"))


def _warn(output: str, cause: Exception) -> None:
    message = f"the policy does not decide inside the link of {output}: {cause}"
    print(f"compiler-opt-cc: warning: {message}", file=sys.stderr, flush=True)
