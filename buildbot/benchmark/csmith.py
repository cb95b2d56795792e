"""Whether programs do the same under any policy: Csmith's programs, and random policies.

A Csmith program that ends has no undefined behaviour, and prints a checksum of its variables.
"""

import concurrent.futures
import dataclasses
import math
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from buildbot.benchmark import random_choices, tables
from buildbot.benchmark.workbench import Workbench
from compiler_opt.build.executor import Executor
from compiler_opt.build.runner import Job, Record
from compiler_opt.corpus import corpus
from compiler_opt.errors import UserError
from compiler_opt.learn import cloning
from compiler_opt.policy.directory import PolicyDirectory
from compiler_opt.policy.model import HEURISTIC, Model
from compiler_opt.policy.network import Network
from compiler_opt.policy.policy import Rule
from compiler_opt.process.cancellation import ProcessFailed
from compiler_opt.settings import NetworkSettings

MODES = {"plain": [], "ThinLTO": ["-flto=thin"], "full LTO": ["-flto"]}

_CSMITH_OPTIONS = ("--max-funcs", "8", "--max-block-depth", "3")
_POLICIES = 5
# The policies are fitted to the call sites of this many programs.
_SAMPLE_PROGRAMS = 8
_CENTRING_ROUNDS = 3
_NETWORK = NetworkSettings(layers=(32,), ignored_features=())
_BUILD_SECONDS = 120
# A Csmith program ends within milliseconds, or as good as never.
_PLAIN_RUN_SECONDS = 0.5
_POLICY_RUN_SECONDS = 10
_WARNING = b"compiler-opt-cc: warning"

# By mode: whether the image differs, whether the launcher warned, and what went wrong, if anything.
Result = dict[str, dict[str, Any]]


def csmith(bench: Workbench, programs: int) -> Iterator[str]:
    """Raises after the table if a program's checksum differs."""
    folder = bench.folder / "csmith"
    shares = bench.result("csmith-policies", _write_policies, bench, folder)

    def result(seed: int) -> Result | None:
        return bench.result(f"csmith-{seed}", compare, bench, seed, _policy(folder, seed))

    results: dict[int, Result] = {}
    seeds = range(1, 1)
    with concurrent.futures.ThreadPoolExecutor(bench.cores) as threads:
        while missing := programs - len(results):
            if seeds.stop > 2 * programs + 20:
                raise UserError(
                    "most of plain clang's Csmith programs crash or time out. Check that this "
                    f"machine is idle, delete {bench.folder / 'results'}/csmith-*, and repeat."
                )
            seeds = range(seeds.stop, seeds.stop + missing)
            measured = zip(seeds, threads.map(result, seeds), strict=True)
            results |= {seed: each for seed, each in measured if each}
    title = (
        f"Csmith seeds 1 to {seeds[-1]} at -Oz, under {len(shares)} random policies that say yes "
        f"at {min(shares):.0%} to {max(shares):.0%} of call sites, with random choices"
    )
    yield from verdict(title, results, folder)


def verdict(title: str, results: dict[int, Result], folder: Path) -> Iterator[str]:
    rows = []
    for mode in MODES:
        builds = [result[mode] for result in results.values()]
        counts = [sum(bool(b[key]) for b in builds) for key in ("differs", "warned", "problem")]
        rows.append([mode, *map(str, [len(builds), *counts])])
    header = ["Mode", "Programs", "Images that differ", "Launcher warned", "Checksums that differ"]
    yield tables.markdown(title, header, rows)
    if problems := [
        f"  seed {seed}, {mode}, with {_policy(folder, seed)}: {build['problem']}\n"
        for seed, result in results.items()
        for mode, build in result.items()
        if build["problem"]
    ]:
        raise UserError(
            f"a Csmith program does not do what plain clang's does.\n{''.join(problems)}"
            f"  For its source, run: csmith {' '.join(_CSMITH_OPTIONS)} --seed SEED"
        )


def compare(bench: Workbench, seed: int, policy: Path) -> Result | None:
    """None if plain clang's program gives no checksum. A failed build with the policy has none."""
    result = {}
    with bench.manager.scratch_folder() as folder:
        source = _generate(bench, seed, folder)
        own = PolicyDirectory(shutil.copytree(policy, folder / "policy"))
        choices = random_choices.for_program(source, "program", np.random.default_rng(seed))
        for each in (own, own.link):
            each.write_exceptions(choices)
        launcher = bench.command("compiler-opt-cc", f"--policy_path={own}")
        for mode, flags in MODES.items():
            image = _build(bench, [], flags, source)
            plain = image.read_bytes()
            try:
                expected = bench.manager.run([image], _PLAIN_RUN_SECONDS).decode().strip()
            except ProcessFailed:
                return None
            # It has an endless loop without side effects, which C lets clang take for unreachable.
            if not expected.startswith("checksum"):
                return None
            differs, problem = False, ""
            try:
                differs = _build(bench, launcher, flags, source).read_bytes() != plain
                printed = bench.manager.run([image], _POLICY_RUN_SECONDS)
                if (found := printed.decode(errors="replace").strip()) != expected:
                    problem = f"it prints {found!r}, not {expected!r}"
            except ProcessFailed as failure:
                problem = str(failure)
            warned = _WARNING in (folder / "messages").read_bytes()
            result[mode] = {"differs": differs, "warned": warned, "problem": problem}
    return result


def _policy(folder: Path, seed: int) -> Path:
    return folder / f"policy-{seed % _POLICIES}"


def _compile_flags() -> list[str]:
    program = shutil.which("csmith")
    headers = program and sorted(Path(program).resolve().parents[1].glob("include/csmith*"))
    if not headers:
        raise UserError("Csmith or its headers are missing. Install csmith and libcsmith-dev.")
    return ["-Oz", "-w", f"-I{headers[0]}"]


def _generate(bench: Workbench, seed: int, folder: Path) -> Path:
    source = folder / f"{seed}.c"
    command = ["csmith", *_CSMITH_OPTIONS, "--seed", str(seed)]
    source.write_bytes(bench.manager.run(command, _BUILD_SECONDS, cwd=folder))
    return source


def _build(bench: Workbench, launcher: Sequence[str], flags: Sequence[str], source: Path) -> Path:
    """Every build has the same paths and no symbols, so that only code makes images differ."""
    folder = source.parent
    for name in ("program.o", "program"):
        (folder / name).unlink(missing_ok=True)
    steps = (
        [*_compile_flags(), "-c", source.name, "-o", "program.o"],
        ["-Oz", "-fuse-ld=lld", "-s", "program.o", "-o", "program"],
    )
    with (folder / "messages").open("wb") as messages:
        for step in steps:
            command = [*launcher, str(bench.toolchain.clang), *flags, *step]
            try:
                bench.manager.run(command, _BUILD_SECONDS, cwd=folder, stderr=messages)
            except ProcessFailed as failure:
                said = (folder / "messages").read_text(errors="replace")
                raise ProcessFailed(f"{source.name}: {failure}\n{said}".strip()) from None
    return folder / "program"


def _write_policies(bench: Workbench, folder: Path) -> list[float]:
    """Returns the share of the sample's call sites at which each says yes."""
    names, shares = bench.toolchain.features, []
    with (
        bench.manager.scratch_folder() as scratch,
        Executor(bench.manager, bench.toolchain, bench.cores, math.inf) as pool,
    ):
        modules = _sample(bench, scratch).modules

        def sites_under(model: Model) -> np.ndarray:
            futures = pool.submit([Job(each, Rule(model), Record.FEATURES) for each in modules])
            return np.concatenate([future.result().decisions.features for future in futures])

        usual = sites_under(HEURISTIC)
        for number in range(_POLICIES):
            network = cloning.new_network(names, usual, _NETWORK, np.random.default_rng(number))
            # Its answers change which sites clang asks about, so it is centred on its own too.
            sites = usual
            for _ in range(_CENTRING_ROUNDS):
                network = _centred(network, names, sites)
                sites = sites_under(network)
            shares.append(float(np.mean(network.margins(names, sites) > 0)))
            written = PolicyDirectory(scratch / "policy")
            written.write(network)
            PolicyDirectory(_policy(folder, number)).write_for_lto(written, in_link=written)
    return shares


def _sample(bench: Workbench, folder: Path) -> corpus.Corpus:
    command = [str(bench.toolchain.clang), *_compile_flags(), "-c"]
    sources = [_generate(bench, seed, folder).name for seed in range(1, _SAMPLE_PROGRAMS + 1)]
    commands = {name: [*command, name, "-o", f"{name}.o"] for name in sources}
    bench.extract(folder, commands, folder / "corpus")
    return corpus.load(folder / "corpus")


def _centred(network: Network, names: Sequence[str], sites: np.ndarray) -> Network:
    """Says yes at half of `sites`."""
    *others, bias = network.weights
    middle = np.median(network.margins(names, sites))
    return dataclasses.replace(network, weights=(*others, bias - middle))
