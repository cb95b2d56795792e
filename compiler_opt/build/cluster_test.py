"""Real `dask scheduler` and `dask worker` processes, on loopback."""

import contextlib
import dataclasses
import os
import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path

import dask
import distributed
import numpy as np
import psutil
import pytest

import compiler_opt
from compiler_opt.build.builder import Builder
from compiler_opt.build.cluster import PATIENCE_SETTING, ClusterExecutor
from compiler_opt.build.dask_versions import VersionCheck
from compiler_opt.build.dask_worker import CLANG_VARIABLE
from compiler_opt.build.runner import FOR_CREDIT, Job, Outcome
from compiler_opt.clang import allocation_order
from compiler_opt.corpus.corpus import load
from compiler_opt.corpus.flag_edits import FlagEdits
from compiler_opt.errors import UserError
from compiler_opt.policy.model import Heuristic
from compiler_opt.policy.policy import Rule
from compiler_opt.process.cancellation import CancellationManager
from compiler_opt.testing import builds, commands, copies, loops, projects
from compiler_opt.testing.loopback import Loopback
from compiler_opt.testing.policies import eager
from compiler_opt.testing.processes import ended, eventually, mentioning


@pytest.fixture(scope="module")
def shared():
    """One worker of two threads, under a nanny, as `dask worker` is by default."""
    with CancellationManager() as manager, Loopback(manager) as cluster:
        cluster.worker = psutil.Process(cluster.add_worker("--nthreads=2").pid)
        yield cluster


@pytest.fixture
def cluster(manager):
    with Loopback(manager) as cluster:
        yield cluster


@pytest.fixture
def gated(tmp_path, toolchain):
    """A launcher that holds each compile back until the gate's file exists."""
    launcher = tmp_path / "gated"
    launcher.write_text(f'#!/bin/sh\nuntil [ -e {tmp_path}/gate ]; do sleep 0.05; done\n"$@"\n')
    launcher.chmod(0o755)
    return dataclasses.replace(toolchain, launcher=(launcher,))


def held(worker):
    """The compiles of `gated` under a worker."""
    return [
        child
        for child in psutil.Process(worker.pid).children(recursive=True)
        if child.name() == "gated" and child.parent().name() != "gated"
    ]


def warnings(said):
    return [message for message in said if message.startswith("warning: ")]


def scratch(cluster):
    return list(cluster.folder.glob("compiler-opt-*"))


def jobs(corpus, policy=None):
    return [Job(module, Rule(policy or Heuristic()), FOR_CREDIT) for module in corpus.modules]


def compiled(pool, work):
    return [future.result(120) for future in pool.submit(work)]


def test_choices_give_the_local_build(shared, manager, toolchain, builder, tmp_path):
    corpus = load(projects.corpus(tmp_path, loops.sources()))
    options = {"loops0.c.o": ("-enable-pre=0", allocation_order.OPTION)}

    def objects(builder):
        build = builds.baseline(builder, corpus)
        policy = build.policy.with_exceptions(options=options, skips={"sort_0": ("licm",)})
        build = builder.build(build, policy)
        pending = builder.start(build, policy.with_exceptions(orders={"scan_0": (4,)}))
        assert pending.in_back_end
        return [each.object for one in (build, builder.finish(pending)) for each in one.compiles]

    with ClusterExecutor(manager, toolchain, shared.address, 60) as remote, Builder(remote) as far:
        assert objects(far) == objects(builder)


def test_results_are_the_local_ones_and_nothing_travels_twice(
    shared, manager, toolchain, executor, corpus_dir, tmp_path
):
    corpus = load(shutil.copytree(corpus_dir, tmp_path / "corpus"))
    table = dict.fromkeys(range(10**6, 10**6 + 20_000), True)
    rule = Rule(eager(), table)
    work = [dataclasses.replace(job, rule=rule) for job in jobs(corpus)]
    local = compiled(executor, work)
    with ClusterExecutor(manager, toolchain, shared.address, 60) as remote:
        assert remote.workers == 2
        for job in work:
            compiled(remote, [job])
        first = remote.bytes_sent
        shutil.rmtree(tmp_path / "corpus")
        for ours, theirs in zip(local, compiled(remote, work), strict=True):
            assert (ours.module, ours.object) == (theirs.module, theirs.object)
            assert np.array_equal(ours.decisions.callees, theirs.decisions.callees)
        assert remote.bytes_sent - first < 10_000 < 100_000 < first < 200_000

        family = [psutil.Process(shared.scheduler.pid), shared.worker]
        family += [psutil.Process(), *shared.worker.children(recursive=True)]
        sockets = [each for process in family for each in process.net_connections()]
        assert {s.laddr.ip for s in sockets if s.status == psutil.CONN_LISTEN} == {"127.0.0.1"}
        for process in shared.worker.children(recursive=True):
            assert "libtensorflow" not in Path(f"/proc/{process.pid}/maps").read_text()
    eventually(lambda: not scratch(shared))


def test_a_profile_travels_and_a_failure_names_our_files(
    shared, manager, toolchain, corpus_dir, tmp_path
):
    folder = shutil.copytree(corpus_dir, tmp_path / "corpus")
    profile = tmp_path / "samples"
    profile.write_text("main:10:1\n 1: 10\n")
    good, cut, bare = load(folder, FlagEdits([f"-fprofile-sample-use={profile}"])).modules
    cut.bitcode.write_bytes(cut.bitcode.read_bytes()[:100])
    bare.bitcode.with_suffix(".cmd").unlink()
    with ClusterExecutor(manager, toolchain, shared.address, 60) as remote:
        _, first, second = compiled(remote, [Job(module, None) for module in (good, cut, bare)])
        profile.unlink()
        assert compiled(remote, [Job(good, None)])[0].ok
    assert first.outcome == second.outcome == Outcome.FAILED
    assert f"-x ir {cut.bitcode}" in first.problem and "ran on worker tcp://" in first.problem
    assert ".cmd" in second.problem


def test_a_workers_killed_processes_are_replaced(shared, manager, toolchain, corpus, tmp_path):
    """Module 0 kills its process once, and module 1 every time."""
    script = """die() { echo >> "$0.log"; kill -9 $PPID; while :; do sleep 1; done; }
        case "$*" in */m0.cc.o.bc*) mkdir "$0.once" && die;; */m1.cc.o.bc*) die;; esac"""
    launcher, said = copies.launcher(tmp_path / "killer", script), []
    killing = dataclasses.replace(toolchain, launcher=(launcher,))
    with ClusterExecutor(manager, killing, shared.address, 60, say=said.append) as remote:
        results = compiled(remote, jobs(corpus))
    assert [each.ok for each in results] == [True, False, True] and not warnings(said)
    assert "3 worker processes in a row" in results[1].problem
    assert (tmp_path / "killer.log").read_text() == "\n" * 4
    eventually(lambda: not mentioning(launcher) and not scratch(shared))


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_pause_and_cancel_reach_remote_compiles(shared, gated, corpus_dir, tmp_path, ending):
    line = commands.line(
        "generate_default_trace",
        data_path=corpus_dir,
        output_path=tmp_path / "trace",
        scheduler=shared.address,
        gin_bindings=f"launcher_path='{gated.launcher[0]}'",
    )
    with subprocess.Popen(line, stderr=subprocess.PIPE, text=True) as command:
        try:
            compiles = eventually(lambda: len(found := held(shared.worker)) == 2 and found)

            def stopped():
                # A shell that is stopped between vfork and exec shows as waiting for the disk.
                states = (psutil.STATUS_STOPPED, psutil.STATUS_DISK_SLEEP)
                return [each.status() in states for each in compiles]

            command.send_signal(signal.SIGTSTP)
            eventually(lambda: all(stopped()))
            eventually(lambda: psutil.Process(command.pid).status() == psutil.STATUS_STOPPED)
            if ending == signal.SIGINT:
                command.send_signal(signal.SIGCONT)
                eventually(lambda: not any(stopped()))
            command.send_signal(ending)
            assert "Traceback" not in command.communicate(timeout=60)[1]
        finally:
            command.kill()
    eventually(lambda: all(map(ended, compiles)) and not scratch(shared))


def test_workers_join_and_die_and_then_the_scheduler_dies(
    cluster, manager, gated, corpus, tmp_path
):
    first, said = cluster.add_worker("--nthreads=1", "--no-nanny", "--name=first"), []
    with ClusterExecutor(manager, gated, cluster.address, 60, say=said.append) as remote:
        futures = remote.submit(jobs(corpus))
        [lost] = eventually(lambda: held(first))
        longest = max(corpus.modules, key=lambda module: module.bitcode_bytes)
        assert any(word.endswith(longest.bitcode.name) for word in lost.cmdline())
        second = cluster.add_worker("--nthreads=2", "--no-nanny")
        eventually(lambda: remote.workers == 3)
        first.kill()
        eventually(lambda: remote.workers == 2 and ended(lost))
        (tmp_path / "gate").touch()
        assert all(future.result(120).ok for future in futures)
        assert "worker first (tcp://" in warnings(said)[0]

        (tmp_path / "gate").unlink()
        futures = remote.submit(jobs(corpus))
        compiles = eventually(lambda: held(second))
        remote._patience = 1
        cluster.scheduler.kill()
        for future in [*futures, *remote.submit(jobs(corpus))]:
            with pytest.raises(UserError, match="lost the Dask scheduler"):
                future.result(120)
    eventually(lambda: all(map(ended, compiles)) and not scratch(cluster))


def test_unfit_workers_are_refused_by_name(cluster, manager, toolchain, corpus, tmp_path):
    with (
        dask.config.set({PATIENCE_SETTING: "1s"}),
        pytest.raises(UserError, match="no usable worker"),
    ):
        ClusterExecutor(manager, toolchain, cluster.address, 60)

    package = shutil.copytree(Path(compiler_opt.__file__).parent, tmp_path / "compiler_opt")
    with (package / "build" / "runner.py").open("a") as source:
        source.write("# Another version.\n")
    # Both unfit workers also have another version of a package that Dask compares.
    (other := tmp_path / "site" / "toolz-0.1.dist-info").mkdir(parents=True)
    (other / "METADATA").write_text("Name: toolz\nVersion: 0.1\n")
    plain, said = ("--nthreads=1", "--no-nanny"), []
    ours = {"PYTHONPATH": f"{other.parent}:{Path(compiler_opt.__file__).parents[1]}"}
    cluster.add_worker(*plain, "--name=old", environment={CLANG_VARIABLE: "clang-19", **ours})
    theirs = {"PYTHONPATH": f"{other.parent}:{tmp_path}"}
    cluster.add_worker(*plain, "--name=edited", environment=theirs)
    fit = cluster.add_worker(*plain)
    with ClusterExecutor(manager, toolchain, cluster.address, 60, say=said.append) as remote:
        eventually(lambda: len(warnings(said)) == 3)
        assert remote.workers == 1 and all(each.ok for each in compiled(remote, jobs(corpus)))
        edited, old = sorted(each for each in warnings(said) if "is refused" in each)
        assert sum("another version of toolz (0.1 there, " in each for each in said) == 1
        assert "worker edited" in edited and "another version of compiler-opt" in edited
        assert "worker old" in old and "clang version 19" in old and toolchain.version in old

        # A worker that is frozen, or cut off, still has its connection.
        remote._patience = 2
        fit.send_signal(signal.SIGSTOP)
        with pytest.raises(UserError, match=r"(?s)no usable worker.*worker old"):
            compiled(remote, jobs(corpus))


def test_a_scheduler_needs_a_recent_dask_and_only_the_packages_that_it_uses():
    said = []
    check = VersionCheck(said.append)
    with pytest.raises(
        UserError, match=r"S has Dask's distributed 2025\.3\.0, .* 2025\.4 or newer"
    ):
        check.scheduler("S", {"distributed": "2025.3.0"})
    check.scheduler("S", {"distributed": "2025.4.0.post1", "numpy": None})
    [warning] = said
    assert f"of distributed (2025.4.0.post1 there, {distributed.__version__} here). If" in warning


def test_an_unreachable_scheduler_is_an_error(corpus_dir, tmp_path, monkeypatch):
    monkeypatch.setenv("DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT", "1s")
    with contextlib.closing(socket.socket()) as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{closed.getsockname()[1]}"
        flags = {"data_path": corpus_dir, "output_path": tmp_path / "trace", "scheduler": address}
        message = commands.fail("generate_default_trace", **flags)
    assert f"cannot reach a Dask scheduler at {address}" in message


def test_dask_is_imported_only_for_a_cluster():
    code = "import sys, compiler_opt.cli.shrink; sys.exit('distributed' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], env=os.environ).returncode == 0


def test_training_finishes_although_a_worker_is_killed(shared, corpus_dir, tmp_path):
    victim = shared.add_worker("--nthreads=1", "--no-nanny", "--name=victim")
    line = commands.line(
        "train_locally",
        data_path=corpus_dir,
        root_dir=tmp_path,
        scheduler=shared.address,
        gin_bindings=["TrainingSettings.rounds=2", "CloningSettings.steps=100"],
    )
    with subprocess.Popen(line, stderr=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as run:
        try:
            eventually(lambda: len(scratch(shared)) == 2 and (tmp_path / "saved_policy").exists())
            victim.kill()
            printed, messages = run.communicate(timeout=300)
        finally:
            run.kill()
    assert run.returncode == 0 and "is the best policy found" in printed, messages
    assert "worker victim" in messages and "Traceback" not in messages
    eventually(lambda: not scratch(shared))
