"""One command's workspace on a Dask worker: a process pool, and the files that were sent.

The worker's threads only wait for the pool. So they do not compete for the GIL, and Dask's memory
manager sees little.
"""

import dataclasses
import hashlib
import os
import pickle
import shutil
import threading
import time
import zlib
from pathlib import Path
from typing import Any

import distributed

import compiler_opt
from compiler_opt.build.executor import submit_compile
from compiler_opt.build.job_batch import Receiver
from compiler_opt.clang import tools, training_log
from compiler_opt.clang.toolchain import Toolchain, accepts
from compiler_opt.errors import UserError
from compiler_opt.process.cancellation import CancellationManager, ProcessFailed
from compiler_opt.process.pool import ProcessPool

CLANG_VARIABLE = "COMPILER_OPT_WORKER_CLANG"

_LAYERS = ("process", "clang", "policy", "build")
_WATCH_SECONDS = 0.1
_PROBE_SECONDS = 30
_ENDING = (distributed.Status.closing, distributed.Status.closed, distributed.Status.failed)


def code_digest() -> str:
    """Tells versions of the code that workers run apart, also between releases."""
    root = Path(compiler_opt.__file__).parent
    digest = hashlib.sha256()
    for path in sorted(path for layer in _LAYERS for path in (root / layer).glob("*.py")):
        if not path.name.endswith(("_test.py", "conftest.py")):
            digest.update(path.read_bytes())
    return digest.hexdigest()[:12]


# A worker may outlive an upgrade. It then runs the old code, and its pool the new.
_IMPORTED_DIGEST = code_digest()


def version_line(manager: CancellationManager, clang: Path) -> str:
    """The version with the vendor's revision, since a patched clang may give other objects."""
    text = manager.run([clang, "--version"], _PROBE_SECONDS).decode(errors="replace")
    return text.partition("\n")[0]


def _same_toolchain(manager: CancellationManager, theirs: Toolchain, wanted: str) -> Toolchain:
    if chosen := os.environ.get(CLANG_VARIABLE):
        candidates = [tools.find("clang", chosen)]
    else:
        candidates = [path for path in (theirs.clang, *tools.installed("clang")) if path.exists()]
    for launcher in theirs.launcher:
        if not shutil.which(launcher):
            raise UserError(f"it lacks the launcher {launcher}. Install it there.")
    found = []
    for clang in candidates:
        try:
            version = version_line(manager, clang)
        except ProcessFailed:
            continue
        flags = training_log.flags(Path("log"), None)
        if version == wanted and theirs.development and not accepts(manager, clang, flags):
            version += " without development mode"
        if version == wanted:
            return dataclasses.replace(theirs, clang=clang)
        found.append(f"{version} ({clang})")
    raise UserError(
        f"it has {found[0] if found else 'no clang'}, not {wanted}. "
        f"Install that clang there, or name it in the worker's {CLANG_VARIABLE}."
    )


@dataclasses.dataclass(frozen=True)
class _Workspace:
    toolchain: Toolchain
    pool: ProcessPool
    receiver: Receiver


_workspaces: dict[str, _Workspace] = {}


def open_workspace(name: str, digest: str, setup: bytes) -> str | None:
    """Runs as the task `name`, and returns why this worker is unfit, if it is.

    The workspace lasts as long as Dask keeps that task, which ends with the client's connection.
    A worker plugin would stay for good after a client that was killed.
    """
    if other := {_IMPORTED_DIGEST, code_digest()} - {digest}:
        return (
            f"it has another version of compiler-opt (code {min(other)}, not {digest}). "
            "Install the same one there, and start the worker again."
        )
    theirs, wanted, timeout = pickle.loads(setup)
    worker = distributed.get_worker()
    manager = CancellationManager()
    try:
        toolchain = _same_toolchain(manager, theirs, wanted)
    except UserError as error:
        manager.__exit__()
        return str(error)
    pool = ProcessPool(manager.scratch, worker.state.nthreads, timeout)
    _workspaces[name] = _Workspace(toolchain, pool, Receiver(manager.scratch))

    def close_with_task() -> None:
        with manager:
            while name in worker.state.tasks and worker.status not in _ENDING:
                time.sleep(_WATCH_SECONDS)
            del _workspaces[name]
            pool.close()

    threading.Thread(target=close_with_task, daemon=True).start()
    return None


def compile_batch(name: str, content: bytes) -> bytes | None:
    """The reply for `read_reply`, or None to ask for the batch again with all that it needs."""
    workspace = _workspaces[name]
    jobs = workspace.receiver.unpack(pickle.loads(content))
    if jobs is None:
        return None
    results: list[dict[str, Any] | UserError] = []
    for job in jobs:
        try:
            compiled = submit_compile(workspace.pool, workspace.toolchain, job).result()
        except UserError as error:
            results.append(error)
            continue
        fields = dict(vars(compiled))
        del fields["module"]
        if compiled.problem:
            fields["problem"] = workspace.receiver.with_original_paths(compiled.problem)
        results.append(fields)
    return zlib.compress(pickle.dumps(results, pickle.HIGHEST_PROTOCOL), level=1)


def read_reply(reply: bytes) -> list[dict[str, Any] | UserError]:
    """For each job, the fields of `Compiled` but the module, or the error that it raised."""
    return pickle.loads(zlib.decompress(reply))


def set_paused(prefix: str, paused: bool) -> None:
    for name, workspace in list(_workspaces.items()):
        if name.startswith(prefix):
            workspace.pool.set_paused(paused)
