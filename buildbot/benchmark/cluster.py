"""What a Dask cluster costs beside the local pool, and whether training survives a lost worker."""

import math
import subprocess
import time
from collections.abc import Iterator

import dask
import numpy as np
import psutil

from buildbot.benchmark import tables
from buildbot.benchmark.workbench import COMPILE_SECONDS, Workbench
from compiler_opt.build.cluster import PATIENCE_SETTING, ClusterExecutor
from compiler_opt.build.executor import Executor
from compiler_opt.build.runner import FOR_CREDIT, Job
from compiler_opt.corpus import corpus
from compiler_opt.errors import UserError
from compiler_opt.learn import checkpoint
from compiler_opt.policy.policy import Rule
from compiler_opt.testing.loopback import Loopback

_TURNS = 3


def cluster(bench: Workbench, name: str = "leveldb", builds: int = 3) -> Iterator[str]:
    """The project's compiles are short, so they show Dask's overhead."""
    speed = bench.result(f"cluster-throughput-{name}", _throughput, bench, name, builds)
    killed = bench.result(f"cluster-killed-worker-{name}", _killed_worker, bench, name)
    rows = [
        ["Compiles per second, local pool", f"{speed['local']:.1f}"],
        ["Compiles per second, cluster", f"{speed['cluster']:.1f}"],
        ["Cluster, % of local", f"{100 * speed['cluster'] / speed['local']:.0f}"],
        ["Training ends well although a worker is killed; % smaller", f"{killed:.2f}"],
    ]
    title = f"{name} on a Dask cluster on loopback, on the same {bench.cores} cores"
    yield tables.markdown(title, ["Measure", "Result"], rows)


def _throughput(bench: Workbench, name: str, builds: int) -> dict[str, float]:
    modules = corpus.load(bench.corpus([name])).modules
    jobs = [Job(module, Rule(), FOR_CREDIT) for module in modules]

    def seconds(pool: Executor, count: int) -> float:
        started = time.monotonic()
        for future in [future for _ in range(count) for future in pool.submit(jobs)]:
            if not (compiled := future.result()).ok:
                raise UserError(f"{compiled.module.name}: {compiled.problem}")
        return time.monotonic() - started

    tools = (bench.manager, bench.toolchain)
    with dask.config.set({PATIENCE_SETTING: "10m"}), Loopback(bench.manager) as started:
        worker = started.add_worker(f"--nthreads={bench.cores}", "--no-nanny")
        remote = started.enter_context(ClusterExecutor(*tools, started.address, COMPILE_SECONDS))
        local = started.enter_context(Executor(*tools, bench.cores, COMPILE_SECONDS))
        daemons = [psutil.Process(each.pid) for each in (started.scheduler, worker)]
        turns = []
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
            while training.poll() is None and not (root / checkpoint.FILE_NAME).exists():
                time.sleep(0.1)
            if training.poll() == 0:
                raise UserError("training ended before a worker could be killed")
            victim.kill()
    before, after = (bench.sizes([name], policy)[name] for policy in (None, root / "saved_policy"))
    return 100 * (1 - after / before)
