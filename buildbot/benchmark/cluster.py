"""What a Dask cluster costs beside the local pool, and how many workers one trainer can feed."""

import contextlib
import dataclasses
import math
import subprocess
import time
from collections.abc import Iterator
from typing import Any

import dask
import numpy as np
import psutil

from buildbot.benchmark import tables
from buildbot.benchmark.workbench import Workbench
from compiler_opt.build.baseline import Baseline
from compiler_opt.build.build import Build
from compiler_opt.build.cluster import PATIENCE_SETTING, ClusterExecutor
from compiler_opt.build.deployed import Deployed
from compiler_opt.build.executor import Executor
from compiler_opt.build.guard import Guard
from compiler_opt.build.runner import FOR_CREDIT, Job
from compiler_opt.cli.terminal import Terminal
from compiler_opt.corpus import corpus
from compiler_opt.errors import UserError
from compiler_opt.policy.model import Heuristic
from compiler_opt.policy.scope import Scope
from compiler_opt.search.hill_climbing import Search
from compiler_opt.testing.loopback import Loopback

_COMPILE_SECONDS = 600
_TARGET_WORKERS = 200
_TURNS = 3
_IDLE_SECONDS = 20


def cluster(
    bench: Workbench, small: str = "leveldb", large: str = "protobuf", builds: int = 3
) -> Iterator[str]:
    """Short compiles show Dask's overhead, and a large program the trainer's costs."""
    speed = bench.result(f"cluster-throughput-{small}", _throughput, bench, small, builds)
    killed = bench.result(f"cluster-killed-worker-{small}", _killed_worker, bench, small)
    rows = [
        ["Compiles per second, local pool", f"{speed['local']:.1f}"],
        ["Compiles per second, cluster", f"{speed['cluster']:.1f}"],
        ["Cluster, % of local", f"{100 * speed['cluster'] / speed['local']:.0f}"],
        ["Training ends well although a worker is killed; % smaller", f"{killed:.2f}"],
    ]
    title = f"{small} on a Dask cluster on loopback, on the same {bench.cores} cores"
    yield tables.markdown(title, ["Measure", "Result"], rows)

    costs = Costs(**bench.result(f"cluster-costs-{large}", _costs, bench, large, builds))
    tuning = bench.result(f"cluster-tuning-{large}", _fed_by_tuning, bench, large, builds)
    rows = [
        ["Compiling one trial, CPU s", f"{costs.compiling:.1f}"],
        ["Trainer's process, CPU ms per trial", f"{1e3 * costs.trainer:.0f}"],
        ["The same, per compile", f"{1e3 * costs.trainer / costs.compiles:.2f}"],
        ["Trainer's process, CPU s per round", f"{costs.per_round:.1f}"],
        ["Scheduler, CPU ms per trial", f"{1e3 * costs.scheduler:.0f}"],
        ["CreditWorkers and their links, CPU ms per trial", f"{1e3 * costs.analysts:.0f}"],
        [f"Trials per round with {_TARGET_WORKERS} workers", f"{costs.trials_per_round}"],
        ["Workers that the trainer's process can feed", f"{costs.fed_by_trainer:.0f}"],
        ["Workers that the scheduler can feed", f"{costs.compiling / costs.scheduler:.0f}"],
        ["Workers that each analyst's core can feed", f"{costs.compiling / costs.analysts:.0f}"],
        [
            f"Results from {_TARGET_WORKERS} workers, MB/s",
            f"{_TARGET_WORKERS * costs.result_bytes / costs.compiling / 1e6:.0f}",
        ],
        ["Workers that tune's process, with its links, can feed", f"{tuning:.0f}"],
    ]
    title = f"Costs of training on {large}, and the workers that follow from them"
    yield tables.markdown(title, ["Measure", "Result"], rows)


@dataclasses.dataclass(frozen=True)
class Costs:
    """Seconds of CPU per trial, but for `per_round`. All threads of a process count as serial."""

    compiling: float
    compiles: float
    result_bytes: float
    trainer: float
    scheduler: float
    analysts: float
    # A measure, its review and the longest update.
    per_round: float
    trials_per_round: int

    @property
    def fed_by_trainer(self) -> float:
        return self.compiling / (self.trainer + self.per_round / self.trials_per_round)


@contextlib.contextmanager
def _loopback(bench: Workbench) -> Iterator[tuple[Loopback, psutil.Process, ClusterExecutor]]:
    with Loopback(bench.manager) as started:
        worker = started.add_worker(f"--nthreads={bench.cores}", "--no-nanny")
        with ClusterExecutor(
            bench.manager, bench.toolchain, started.address, _COMPILE_SECONDS
        ) as pool:
            yield started, psutil.Process(worker.pid), pool


def _throughput(bench: Workbench, name: str, builds: int) -> dict[str, float]:
    modules = corpus.load(bench.corpus([name])).modules
    jobs = [Job(module, Heuristic(), record=FOR_CREDIT) for module in modules]

    def seconds(pool: Executor, count: int) -> float:
        started = time.monotonic()
        for future in [future for _ in range(count) for future in pool.submit(jobs)]:
            if not (compiled := future.result()).ok:
                raise UserError(f"{compiled.module.name}: {compiled.problem}")
        return time.monotonic() - started

    with (
        dask.config.set({PATIENCE_SETTING: "10m"}),
        _loopback(bench) as (started, worker, remote),
        Executor(bench.manager, bench.toolchain, bench.cores, _COMPILE_SECONDS) as local,
    ):
        daemons, turns = (psutil.Process(started.scheduler.pid), worker), []
        # The first build starts the processes. Taking turns evens out the machine's moods.
        for count in [1] + [builds] * _TURNS:
            # An idle cluster takes some CPU too, which must not count against the local pool.
            for daemon in daemons:
                daemon.suspend()
            alone = seconds(local, count)
            for daemon in daemons:
                daemon.resume()
            turns.append((alone, seconds(remote, count)))
    rates = builds * len(jobs) / np.median(turns[1:], axis=0)
    return dict(zip(("local", "cluster"), rates.tolist(), strict=True))


def _killed_worker(bench: Workbench, name: str) -> float:
    root = bench.fresh("runs", f"cluster-{name}")
    with Loopback(bench.manager) as started:
        victim, _ = (started.add_worker("--nthreads=1", "--no-nanny") for _ in range(2))
        command = bench.command(
            "train_locally",
            f"--data_path={bench.corpus([name])}",
            f"--root_dir={root}",
            f"--scheduler={started.address}",
            "--gin_bindings=TrainingSettings.rounds=2",
            *bench.compiling_flags(),
        )
        with bench.manager.start(command, math.inf, stdout=subprocess.DEVNULL) as training:
            while training.poll() is None and not (root / "checkpoint.npz").exists():
                time.sleep(0.1)
            if training.poll() == 0:
                raise UserError("training ended before a worker could be killed")
            victim.kill()
    before, after = (bench.sizes([name], policy)[name] for policy in (None, root / "saved_policy"))
    return 100 * (1 - after / before)


def _own_cpu(pid: int) -> float:
    # What clock_getcpuclockid gives on Linux. psutil's times come in steps of 10 ms.
    return time.clock_gettime(~pid << 3 | 2)


def _crew_cpu(parent: psutil.Process) -> float:
    """Of the processes in its pools, and of the tools they ran."""
    crew = [child for child in parent.children() if "process.pool" in str(child.cmdline())]
    return sum(sum(member.cpu_times()[:4]) for member in crew)


def _compile_aside(bench: Workbench, module: corpus.Module) -> None:
    """Keeps the cores busy without the cluster. Its heartbeats cost more CPU on busy ones."""
    loop = f'while ((SECONDS < {_IDLE_SECONDS})); do "$@"; done'
    command = [str(bench.toolchain.clang), *module.arguments(), "-o", "/dev/null"]
    with contextlib.ExitStack() as stack:
        for _ in range(bench.cores):
            stack.enter_context(bench.manager.start(["bash", "-c", loop, "bash", *command]))


def _costs(bench: Workbench, name: str, trials: int) -> dict[str, Any]:
    """Runs the trainer's own steps as it does for many workers, but on the few that are here."""
    from compiler_opt.learn import cloning, export, update
    from compiler_opt.learn.checkpoint import Checkpoint
    from compiler_opt.learn.course import Course
    from compiler_opt.learn.schedule import Schedule
    from compiler_opt.settings import Settings

    settings, rng, names = Settings(), np.random.default_rng(0), bench.toolchain.features
    us, quiet = psutil.Process(), Terminal("benchmark")
    with _loopback(bench) as (started, worker, pool), bench.manager.scratch_folder() as folder:
        pool.analysts.always = True
        data = corpus.load(bench.corpus([name]))
        [(program, compiles)] = Baseline(pool, data, None, quiet).programs
        course = Course(program, pool, compiles, settings.training, rng, quiet)
        agents = cloning.cloned(names, *course.sites(), settings, rng)
        anchor = agents.network()

        def learn() -> None:
            longest = dataclasses.replace(settings.training, cloning_steps_per_label=1e6)
            chosen = dataclasses.replace(settings, training=longest)
            update.update(agents, anchor, [course], names, chosen, rng)

        def used() -> np.ndarray:
            spent = (_own_cpu(us.pid), _own_cpu(started.scheduler.pid), _crew_cpu(us))
            counts = (pool.finished, pool.bytes_received, time.monotonic())
            return np.array([*spent, _crew_cpu(worker), *counts])

        def explore(count: int) -> np.ndarray:
            before = used()
            course.explore(count)
            course.collect()
            return (used() - before) / count

        # Once for what happens only once: analysts start, and TensorFlow traces its graphs.
        explore(1)
        learn()
        before = used()
        _compile_aside(bench, program.modules[0])
        idle = used() - before
        idle /= idle[-1]
        # Heartbeats and polls go by the clock, and a few workers take long over a trial.
        trainer, scheduler, analysts, compiling, count, result_bytes, seconds = explore(trials)
        trainer, scheduler = (trainer, scheduler) - seconds * idle[:2]
        before_round = time.process_time()
        learn()
        Checkpoint(0, anchor, anchor).advanced(1, anchor, [course]).write(folder, names)
        course.measure(agents.network())
        course.review()
        export.export(agents.network(), folder / "policy", names, course.features(), Scope())
        per_round = time.process_time() - before_round
    [turn] = Schedule([course], 1).next_round(math.inf, _TARGET_WORKERS)
    costs = (compiling, count, result_bytes, trainer, scheduler, analysts, per_round, turn.trials)
    return dataclasses.asdict(Costs(*costs))


def _fed_by_tuning(bench: Workbench, name: str, trials: int) -> float:
    """The workers' CPU over ours, in one step of the search. Its links are serial too."""
    with _loopback(bench) as (_, worker, pool):
        data = corpus.load(bench.corpus([name]))
        [(program, compiles)] = Baseline(pool, data, None, Terminal("benchmark")).programs
        build = Build.link(pool, compiles, [program])
        search = Search(pool, build, Deployed(), None, build, Guard(pool, build, 0, {}), [0])

        def used() -> np.ndarray:
            return np.array([_crew_cpu(worker), sum(psutil.Process().cpu_times()[:4])])

        before = used()
        search.step(trials)
        compiling, ours = used() - before
    return float(compiling / ours)
