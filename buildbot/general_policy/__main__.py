"""Makes the bundled policy from many Debian packages, and measures it on others.

Repeat the command to resume. The result is WORK_DIR/policy.
"""

import functools
import math
import statistics
from collections.abc import Sequence
from pathlib import Path

from absl import flags

from buildbot.benchmark import tables
from buildbot.benchmark.workbench import Workbench
from buildbot.general_policy import corpora, options, packages
from compiler_opt.clang import size_options, toolchain
from compiler_opt.cli import common_flags
from compiler_opt.cli.command import Command
from compiler_opt.corpus.combine import combine
from compiler_opt.policy import files
from compiler_opt.policy.directory import PolicyDirectory
from compiler_opt.policy.exceptions import Exceptions
from compiler_opt.policy.network import Network
from compiler_opt.policy.scope import Scope
from compiler_opt.process import atomic
from compiler_opt.process.cancellation import CancellationManager

# Where the validation packages gain. docs/bundled-policy.md says why the rest is left out.
_SCOPE = Scope(
    ["-Os", "-Oz"], [f"{machine}-unknown-linux-gnu" for machine in ("x86_64", "aarch64", "riscv64")]
)
_CANDIDATE_OPTIONS = size_options.OPTIONS[:5]
_MODULES_PER_PACKAGE = 10
_DEFAULT_SECONDS = 1500


def main() -> None:
    command = Command("python -m buildbot.general_policy", __doc__)
    command.path("work_dir", "Holds sources, corpora and the policy.", required=True)
    command.path("policy_path", "Do not train. Measure this policy instead.")
    text = "Measure the test packages, which is to be done only once, and not the validation ones."
    command.define(flags.DEFINE_bool, "test", False, text)
    command.define(flags.DEFINE_enum, "level", "-Oz", ["-Os", "-Oz"], "The level to measure at.")
    command.define(flags.DEFINE_string, "clang_path", None, "The compiler. Found by itself.")
    command.num_workers()
    common_flags.define_budget(command, default="25m, for the network alone")
    command.run(_run)


def _run(given: flags.FlagValues) -> None:
    with CancellationManager() as manager, atomic.exclusive(given.work_dir):
        found = toolchain.discover(manager, toolchain.ToolPaths(given.clang_path))
        bench = Workbench(given.work_dir, manager, found, given.num_workers)
        print(bench.check_setup())
        policy = given.policy_path or bench.folder / "policy"
        if not given.policy_path:
            network = _train(bench, given.time_budget or _DEFAULT_SECONDS, given.seed)
            write_policy(bench, network, policy)
        group = packages.TEST if given.test else packages.VALIDATION
        print(_table(bench, policy, group, given.level))


def _train(bench: Workbench, seconds: float, seed: int) -> Network:
    """Only C++. A network that was trained on other C makes C larger."""
    for package in packages.TRAINING:
        if package.language == "c++":
            corpora.make(bench, package, f"training/{package.name}", _MODULES_PER_PACKAGE)
    combine(corpus := bench.folder / "corpora" / "training")
    root = bench.folder / "model"
    arguments = [f"--data_path={corpus}", f"--root_dir={root}", f"--time_budget={seconds}"]
    arguments += [f"--seed={seed}", *bench.compiling_flags()]
    # Whole packages are held out instead.
    arguments += ["--gin_bindings=TrainingSettings.held_out_fraction=0"]
    printed = bench.manager.run(bench.command("train_locally", *arguments), math.inf, stderr=2)
    print(printed.decode())
    network = PolicyDirectory.in_output(root).model()
    assert isinstance(network, Network)
    return network


def write_policy(bench: Workbench, network: Network, folder: Path) -> None:
    """The options for C are chosen first. Those of them that pay beside the network go to C++."""
    languages: dict[str, tuple[bool, Sequence[str]]] = {}

    def gains_with(language: str, names: list[str], chosen: Sequence[str]) -> dict[str, float]:
        languages[language] = language == "c++", chosen
        PolicyDirectory(folder).write(network, _SCOPE, Exceptions(languages=languages))
        return _gains(bench, folder, names)

    candidates: Sequence[str] = _CANDIDATE_OPTIONS
    for language, group in (("c", packages.TRAINING), ("c++", ())):
        sampled = [(package, _MODULES_PER_PACKAGE) for package in group]
        names = [
            corpora.make(bench, package, package.name, most)
            for package, most in [*sampled, *((each, None) for each in packages.VALIDATION)]
            if package.language == language and package.platform != packages.CORTEX_M
        ]
        candidates = options.choose(candidates, functools.partial(gains_with, language, names))
        gains_with(language, [], candidates)


def _gains(bench: Workbench, policy: Path, names: Sequence[str]) -> dict[str, float]:
    directory = PolicyDirectory(policy)
    digest = files.digest(directory.model_digest(), directory.digest_of_exceptions())
    return bench.gains(bench.reference(f"policy-{digest.hex()}", names, policy))


def _table(bench: Workbench, policy: Path, group: Sequence[packages.Package], level: str) -> str:
    rows = []
    for language in ("c++", "c"):
        names = [
            corpora.make(bench, each, each.name + level.replace("-Oz", ""), level=level)
            for each in group
            if each.language == language
        ]
        gains, plain = _gains(bench, policy, names), bench.baseline(names)
        rows += [[name, f"{plain[name]:,}", tables.spread([gains[name]])] for name in names]
        rows.append([f"Mean of {language}", "", tables.spread([statistics.fmean(gains.values())])])
    return tables.markdown("Packages that it has not seen", ["", level, "% smaller"], rows)


if __name__ == "__main__":
    main()
