"""Runs a command, and sees where its time and memory go."""

import collections
import contextlib
import math
import subprocess
import time
from pathlib import Path
from typing import Any

import psutil

from compiler_opt.errors import UserError
from compiler_opt.process.cancellation import CancellationManager, Command, ProcessFailed, TimedOut

_SAMPLE_SECONDS = 0.5
# This is in a worker's command line.
_WORKER_MARK = "process.pool"


def watch(
    manager: CancellationManager,
    command: Command,
    cores: int,
    interval: float = _SAMPLE_SECONDS,
    timeout: float = math.inf,
    **popen: Any,
) -> dict[str, float]:
    """Wall seconds, each part's share of the CPU time, how busy the cores were, and peak memory.

    Memory is the proportional set size of the whole process tree, sampled every `interval` seconds.
    """
    seconds: dict[tuple[str, int], float] = {}
    peak: dict[str, int] = {}
    started = time.monotonic()
    with manager.start(command, timeout, **popen) as process:
        root = psutil.Process(process.pid)
        while process.poll() is None:
            with contextlib.suppress(psutil.Error):
                peak = max(peak, _sample(root, seconds), key=lambda memory: sum(memory.values()))
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(interval)
    wall = time.monotonic() - started
    parts: dict[str, float] = collections.defaultdict(float)
    for (part, _), spent in seconds.items():
        parts[part] += spent
    total = sum(parts.values())
    shares = {
        f"{part}_share": parts[part] / (total or 1)
        for part in ("clang", "workers", "trainer", "links")
    }
    memory = {f"{part}_bytes": size for part, size in {**peak, "peak": sum(peak.values())}.items()}
    return {"seconds": wall, "busy": total / (wall * cores), **shares, **memory}


def watch_with_log(
    manager: CancellationManager, command: Command, cores: int, log: Path, **options: Any
) -> dict[str, float]:
    """`watch`, with what the command prints kept in `log`."""
    log.parent.mkdir(parents=True, exist_ok=True)
    try:
        with log.open("wb") as stream:
            return watch(manager, command, cores, stdout=stream, stderr=stream, **options)
    except TimedOut:
        raise
    except ProcessFailed as error:
        raise UserError(f"{error}. See {log}.") from None


def _sample(root: psutil.Process, seconds: dict[tuple[str, int], float]) -> dict[str, int]:
    """Updates the CPU seconds, and returns the memory of each part."""
    times = root.cpu_times()
    seconds["trainer", root.pid] = times.user + times.system
    memory = {"trainer": root.memory_full_info().pss, "workers": 0, "tools": 0}
    working = False
    for child in root.children(recursive=True):
        with contextlib.suppress(psutil.Error):
            arguments = child.cmdline()
            if arguments == root.cmdline():
                continue  # Between vfork and exec, it is the trainer's own memory seen again.
            is_worker = _WORKER_MARK in str(arguments)
            memory["workers" if is_worker else "tools"] += child.memory_full_info().pss
            if is_worker:
                working, own = True, child.cpu_times()
                seconds["workers", child.pid] = own.user + own.system
                seconds["clang", child.pid] = own.children_user + own.children_system
    if working:
        # Once the workers have ended, the trainer's children include them.
        seconds["links", root.pid] = times.children_user + times.children_system
    return memory
