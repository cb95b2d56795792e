"""Builds the benchmark projects, measures, and prints the tables of docs/benchmark.md.

Each measurement is kept in the work folder, so a second run only does what is missing.
Delete its results/ after a change to the code.
"""

from collections.abc import Callable, Iterator
from pathlib import Path

from absl import flags

from buildbot.benchmark import (
    bundled,
    cluster,
    csmith,
    evolution,
    extraction,
    gcc,
    kernel,
    lto,
    modes,
    real_builds,
    scale,
    shrinking,
    targets,
    training,
)
from buildbot.benchmark.projects import PROJECTS, SEVEN
from buildbot.benchmark.workbench import Workbench
from compiler_opt.clang import toolchain
from compiler_opt.cli import common_flags
from compiler_opt.cli.command import Command
from compiler_opt.process import atomic
from compiler_opt.process.cancellation import CancellationManager

_TRAINING_SUITES = "references,all,few_compiles,unseen,outside,single"
_OTHER_SUITES = (
    "learners,shrink,lto,targets,real_builds,evolution,cluster,scale,modes,extraction,csmith,"
    "gcc,speed,bundled,kernel"
)


def main() -> None:
    command = Command("python -m buildbot.benchmark", __doc__)
    command.path("work_dir", "Holds sources, builds and results.", required=True)
    text = f"What to measure. There are also {_OTHER_SUITES}."
    command.define(flags.DEFINE_list, "suites", _TRAINING_SUITES, text)
    command.define(flags.DEFINE_multi_string, "policy_path", [], "A policy to compare with.")
    command.define(
        flags.DEFINE_integer,
        "seeds",
        3,
        "Runs of each training, and of the shrink and targets suites.",
        lower_bound=1,
    )
    text = "For the shrink, speed, bundled and gcc suites."
    command.define(flags.DEFINE_list, "projects", ",".join(SEVEN), text)
    command.define(flags.DEFINE_list, "lto_builds", ",".join(lto.BUILDS), "For the lto suite.")
    text = "For the targets suite."
    command.define(flags.DEFINE_list, "targets", ",".join(targets.TARGETS), text)
    text = "For the real_builds suite."
    command.define(flags.DEFINE_list, "real_builds", ",".join(real_builds.BUILDS), text)
    text = "For the scale suite."
    command.define(flags.DEFINE_multi_integer, "modules", scale.SIZES, text, lower_bound=1)
    command.define(flags.DEFINE_list, "commands", ",".join(scale.COMMANDS), text)
    command.define(flags.DEFINE_integer, "programs", 300, "For the csmith suite.", lower_bound=1)
    command.path("mlgo_extract_ir", "For the extraction suite: mlgo-utils' extract_ir.")
    command.define(flags.DEFINE_string, "clang_path", None, "The compiler. Found by itself.")
    command.num_workers()
    common_flags.define_budget(command, default="10m, for each run")
    command.run(_run)


def _run(options: flags.FlagValues) -> None:
    seconds = options.time_budget or common_flags.DEFAULT_BUDGET_SECONDS
    plan = training.Plan(seconds, range(options.seed, options.seed + options.seeds))
    policies = [Path(path).expanduser() for path in options.policy_path]
    suites: dict[str, Callable[[Workbench], Iterator[str]]] = {
        "references": lambda bench: training.references(bench, policies),
        "all": lambda bench: training.all_seen(bench, plan, policies),
        "few_compiles": lambda bench: training.few_compiles(bench, plan),
        "unseen": lambda bench: training.unseen(bench, plan),
        "outside": lambda bench: training.outside(bench, plan, policies),
        "single": lambda bench: training.single(bench, plan),
        "learners": lambda bench: training.learners(bench, plan),
        "shrink": lambda bench: shrinking.shrink(bench, plan, options.projects),
        "speed": lambda bench: shrinking.speed(bench, plan, options.projects),
        "bundled": lambda bench: bundled.bundled(bench, options.projects),
        "kernel": kernel.kernel,
        "lto": lambda bench: lto.lto(bench, seconds, options.lto_builds),
        "targets": lambda bench: targets.targets(bench, plan, options.targets),
        "real_builds": lambda bench: real_builds.real_builds(bench, seconds, options.real_builds),
        "evolution": lambda bench: evolution.evolution(bench, plan),
        "cluster": cluster.cluster,
        "scale": lambda bench: scale.scale(bench, options.modules, options.commands),
        "modes": modes.modes,
        "extraction": lambda bench: extraction.extraction(bench, options.mlgo_extract_ir),
        "csmith": lambda bench: csmith.csmith(bench, options.programs),
        "gcc": lambda bench: gcc.gcc(bench, options.projects, options.targets, options.lto_builds),
    }
    choices = {"suites": list(suites), "projects": list(PROJECTS)}
    choices |= {"lto_builds": list(lto.BUILDS), "targets": list(targets.TARGETS)}
    choices |= {"real_builds": list(real_builds.BUILDS)}
    for flag, known in choices.items():
        if unknown := set(getattr(options, flag)).difference(known):
            raise flags.Error(f"--{flag} takes {', '.join(known)}, not {min(unknown)}")
    if "extraction" in options.suites and not options.mlgo_extract_ir:
        raise flags.Error("the extraction suite needs --mlgo_extract_ir")
    with CancellationManager() as manager, atomic.exclusive(options.work_dir):
        found = toolchain.discover(manager, toolchain.ToolPaths(options.clang_path))
        bench = Workbench(options.work_dir, manager, found, options.num_workers)
        print(f"{bench.check_setup()}\n", flush=True)
        for suite in options.suites:
            for table in suites[suite](bench):
                print(table, flush=True)


if __name__ == "__main__":
    main()
