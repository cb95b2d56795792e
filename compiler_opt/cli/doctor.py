"""Shows which clang was found, what it can do, and what to install or change."""

import shlex
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

from absl import flags

from compiler_opt.build.deployed import Deployed
from compiler_opt.clang import toolchain, tools
from compiler_opt.cli import session
from compiler_opt.cli.command import Command
from compiler_opt.cli.terminal import Terminal
from compiler_opt.corpus import corpus
from compiler_opt.errors import UserError
from compiler_opt.policy.exceptions import Exceptions
from compiler_opt.process.cancellation import CancellationManager


def main(arguments: Sequence[str] | None = None) -> None:
    command = Command("compiler-opt doctor", __doc__)
    command.path("data_path", "Also check that clang can read this corpus.")
    command.path("policy_path", "Also check in which modes this policy will load.")
    session.define_clang(command)
    command.run(_run, arguments)


def _row(label: str, text: object) -> None:
    print(f"  {label + ':':19}{text}")


def _run(options: flags.FlagValues) -> None:
    terminal = Terminal("doctor")
    chosen = session.configure(options, terminal)
    with CancellationManager() as manager:
        if options.data_path:
            data = corpus.load(options.data_path)
            found = session.check_clang(manager, chosen.tools, data, terminal)
        else:
            found = toolchain.discover(manager, chosen.tools)
        release = toolchain.accepts(manager, found.clang, ["-mllvm", "-enable-ml-inliner=release"])
    print(f"clang {found.version} at {found.clang}")
    slower = "; traces take two compiles on this version" * found.default_overwrites_feature
    _row("channel", f"yes, with {len(found.features)} features{slower}")
    optional = "no (optional; buildbot/build_clang.sh builds one)"
    _row("development mode", "yes" if found.development else optional)
    _row("release mode", "yes, it has a model built in" if release else optional)
    _row("linker", found.linker)
    _row("llvm-size", found.llvm_size)
    if others := [
        str(path) for path in tools.installed("clang") if path.resolve() != found.clang.resolve()
    ]:
        _row("other clangs", ", ".join(others))
    plain = shutil.which("clang")
    if not plain or Path(plain).resolve() != found.clang.resolve():
        folder = shlex.quote(str(found.clang.resolve().parent))
        _row("clang, clang++", f"to get this one by those names: export PATH={folder}:$PATH")
    if not shutil.which("compiler-opt-cc"):
        _row("compiler-opt-cc", "not on PATH; activate the Python environment before you build")
    if options.data_path:
        print(f"corpus {data.path}: {len(data.modules):,} modules, which this clang can read")
    if options.policy_path:
        print(f"policy {options.policy_path}")
        verdicts = dict(_policy_problems(options.policy_path, found.features))
        for mode, problem in verdicts.items():
            _row(mode, f"will not load: {problem}" if problem else "loads")
        if all(verdicts.values()):
            raise UserError(f"{options.policy_path} loads in no mode")
        if not verdicts["channel"] and Exceptions.read(options.policy_path) != Exceptions():
            print("  The exceptions from tune apply only through compiler-opt-cc.")


def _policy_problems(folder: Path, features: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Each mode, and why the policy does not load in it."""
    try:
        Deployed.load(folder, features)
        problem = ""
    except UserError as error:
        problem = str(error)
    yield "channel", problem
    yield "development mode", problem
    from compiler_opt.export import saved_model

    yield "release mode", "; ".join(saved_model.contract_violations(folder, features))
