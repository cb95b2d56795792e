"""Shows which clang was found, what it can do, and what to install or change."""

import shlex
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path

from absl import flags

from compiler_opt import extras
from compiler_opt.build.compile_options import find_clang
from compiler_opt.clang import toolchain, tools
from compiler_opt.cli import common_flags
from compiler_opt.cli.command import Command
from compiler_opt.cli.terminal import Terminal
from compiler_opt.corpus import corpus
from compiler_opt.errors import UserError
from compiler_opt.policy.directory import PolicyDirectory
from compiler_opt.policy.model import columns
from compiler_opt.process.cancellation import CancellationManager

_LOADS = "loads"


def main(arguments: Sequence[str] | None = None) -> None:
    command = Command("compiler-opt doctor", __doc__)
    command.path("data_path", "Also check that clang can read this corpus.")
    command.path("policy_path", "Also check in which modes this policy will load.")
    common_flags.define_clang(command)
    command.run(_run, arguments)


def _row(label: str, text: object) -> None:
    print(f"  {label + ':':19}{text}")


def _run(options: flags.FlagValues) -> None:
    terminal = Terminal("doctor")
    chosen = common_flags.configure(options, terminal)
    with CancellationManager() as manager:
        if options.data_path:
            data = corpus.load(options.data_path)
            found = find_clang(manager, chosen.tools, data, terminal)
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
    for extra in ("train", "cluster"):
        _row(f"{extra} extra", "installed" if extras.has(extra) else "not installed (optional)")
    if not shutil.which("compiler-opt-cc"):
        _row("compiler-opt-cc", "not on PATH; activate the Python environment before you build")
    if options.data_path:
        print(f"corpus {data.path}: {len(data.modules):,} modules, which this clang can read")
    if options.policy_path:
        print(f"policy {options.policy_path}")
        _print_modes(PolicyDirectory(options.policy_path), found.features)


def _print_modes(folder: PolicyDirectory, features: Sequence[str]) -> None:
    verdicts = {"channel": _verdict(lambda: folder.load(features))}
    if folder.has_network and not folder.has_tflite:
        others = [f"needs compiler-opt export --policy_path={shlex.quote(str(folder))}"] * 2
    elif not extras.has("train"):
        others = ["not checked, since that needs the train extra"] * 2
    else:
        from compiler_opt.export import saved_model

        problems = "; ".join(saved_model.contract_violations(Path(folder), features))
        development = _verdict(lambda: columns(folder.tflite().inputs, features))
        others = [development, f"will not load: {problems}" if problems else _LOADS]
    verdicts |= zip(("development mode", "release mode"), others, strict=True)
    for mode, verdict in verdicts.items():
        _row(mode, verdict)
    if _LOADS not in verdicts.values():
        raise UserError(f"{folder} loads in no mode")
    if verdicts["channel"] == _LOADS and folder.is_tuned:
        print("  The exceptions from tune apply only through compiler-opt-cc.")


def _verdict(load: Callable[[], object]) -> str:
    try:
        load()
    except UserError as error:
        return f"will not load: {error}"
    return _LOADS
