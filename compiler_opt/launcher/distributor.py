"""lld's ThinLTO distributor: compiles the modules of a link side by side, each with a channel.

It fails at the first diagnostic. The launcher then has lld compile the modules itself.
"""

import fcntl
import os

from compiler_opt import quick_json
from compiler_opt.clang import channel, ir_dump
from compiler_opt.clang.driver_command import DriverCommand
from compiler_opt.errors import UserError
from compiler_opt.launcher import messages, run, temporary
from compiler_opt.launcher.advice import Advice
from compiler_opt.launcher.attempt import Attempt
from compiler_opt.launcher.linking import TEMPORARY_FILES, WARNINGS, decider_in_link, name_in_policy
from compiler_opt.launcher.step import Retry, Step
from compiler_opt.policy.choices import NO_CHOICES
from compiler_opt.policy.directory import PolicyDirectory
from compiler_opt.policy.policy import PLAIN

_NUMBER_BYTES = 4


class _BackEnd(Step):
    active = with_default = True

    def __init__(self, advice: Advice, flags: list[str], output: str, bitcode: str) -> None:
        self._output = output
        self._advice = advice
        self.llvm_options = channel.late_stop(flags)
        self.digest = advice.digest
        self._flags = flags
        self._knows_module = False
        # Only its dump tells a module's source. Guessing that mostly spares a second start.
        name = name_in_policy(bitcode, output)
        if source := advice.policy.exceptions.model_modules.get(name):
            self.choices = advice.choices(source, name, flags)

    def advisor(self, dumped: list[ir_dump.ModuleInfo], names: list[str]) -> channel.Advisor:
        module = dumped[0]
        decider = decider_in_link(self._advice, module, self._output)
        if not self._knows_module:
            self._knows_module = True
            name, own = name_in_policy(module.name, self._output), NO_CHOICES
            if decider != PLAIN:
                own = self._advice.choices(module.source, name, self._flags)
            if vars(own) != vars(self.choices):
                self.choices = own
                raise Retry
        return self._advice.advisor(names, decider)

    def compile(self, words: list[str]) -> Attempt:
        while True:
            try:
                return run.converse(words, DriverCommand(words), [self])[0]
            except Retry:
                continue


def _temporary_files(jobs: list[dict[str, list[str]]]) -> list[str]:
    """What lld made for the jobs. Its copies of archive members end in its process id, in hex."""
    copy = f".{os.getppid():X}.o"
    return [
        path
        for job in jobs
        for path in (*job["outputs"], *job["inputs"][:2])
        if path.startswith(job["outputs"][0]) or (path.endswith(copy) and " at " in path)
    ]


def distribute(arguments: list[str]) -> int:
    """`arguments` are those that `Linking` gives, then lld's description of the jobs."""
    policy, workers, notes, clang, *flags, description = arguments
    # Our standard error is lld's, which the launcher holds back and may discard.
    messages.divert(notes + WARNINGS)
    directory = PolicyDirectory(policy)
    advice = Advice(directory.in_link() or directory.link, directory.exceptions_and_scope()[1])
    with open(description, "rb") as file:
        fields = quick_json.loads(file.read())
    with open(notes + TEMPORARY_FILES, "wb") as listing:
        listing.write(os.fsencode("\0".join([description, *_temporary_files(fields["jobs"])])))
    [target] = (word for word in fields["common"]["args"] if word.startswith("--target="))
    start = [
        clang,
        "-cc1",
        "-triple",
        target.partition("=")[2],
        *flags,
        "-fno-temp-file",
        "-x",
        "ir",
    ]
    jobs = sorted(fields["jobs"], key=lambda job: -os.path.getsize(job["inputs"][0]))
    # Workers share this file's offset, so that each read takes another job.
    queue = temporary.unnamed_file()
    os.write(queue, b"".join(n.to_bytes(_NUMBER_BYTES, "little") for n in range(len(jobs))))
    os.lseek(queue, 0, os.SEEK_SET)

    def take() -> bytes:
        fcntl.lockf(queue, fcntl.LOCK_EX)
        number = os.read(queue, _NUMBER_BYTES)
        fcntl.lockf(queue, fcntl.LOCK_UN)
        return number

    def work() -> int:
        while number := take():
            job, output = jobs[int.from_bytes(number, "little")], fields["common"]["linker_output"]
            result = _BackEnd(advice, flags, output, job["inputs"][0]).compile(start + job["args"])
            if result.status or result.printed:
                os.lseek(queue, 0, os.SEEK_END)
                return 1
        return 0

    others = []
    for _ in range(min(int(workers), len(jobs)) - 1):
        if not (process := os.fork()):
            try:
                os._exit(work())
            except (UserError, OSError, KeyboardInterrupt):
                os._exit(1)
        others.append(process)
    try:
        status = work()
    finally:
        statuses = [os.waitpid(process, 0)[1] for process in others]
    return int(any([status, *statuses]))
