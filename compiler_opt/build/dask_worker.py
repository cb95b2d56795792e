"""One command's place on a Dask worker: a crew of processes, and the files that were sent.

The worker's threads only wait for the crew. So they do not compete for the GIL, and Dask's memory
manager sees little.
"""

import dataclasses
import hashlib
import multiprocessing
import os
import pickle
import shutil
import threading
import time
from pathlib import Path
from typing import Any

import distributed

import compiler_opt
from compiler_opt.build.job_batch import Receiver
from compiler_opt.build.process_pool import ProcessPool
from compiler_opt.build.runner import CompilationRunner, Compiled
from compiler_opt.clang import tools, training_log
from compiler_opt.clang.toolchain import Toolchain, accepts
from compiler_opt.errors import UserError
from compiler_opt.process.cancellation import CancellationManager, ProcessFailed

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


# A worker may outlive an upgrade. It then runs the old code, and its crew the new.
_IMPORTED_DIGEST = code_digest()


def banner(manager: CancellationManager, clang: Path) -> str:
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
            version = banner(manager, clang)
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
class _Outpost:
    crew: ProcessPool
    receiver: Receiver


_outposts: dict[str, _Outpost] = {}


def establish(name: str, digest: str, setup: bytes) -> str | None:
    """Runs as the task `name`, and returns why this worker is unfit, if it is.

    The outpost lasts as long as Dask keeps that task, which ends with the client's connection.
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
    # A nanny's worker is a daemon, which may have no children lest they be orphaned. A crew ends
    # with its parent.
    multiprocessing.current_process().daemon = False
    crew = ProcessPool(manager.scratch, toolchain, worker.state.nthreads, timeout)
    _outposts[name] = _Outpost(crew, Receiver(manager.scratch))

    def close_with_task() -> None:
        with manager:
            while name in worker.state.tasks and worker.status not in _ENDING:
                time.sleep(_WATCH_SECONDS)
            del _outposts[name]
            crew.close()

    threading.Thread(target=close_with_task, daemon=True).start()
    return None


def compile_parcel(name: str, content: bytes) -> bytes | None:
    """For each job, pickled: the fields of `Compiled` but the module, or the error that it raised.

    None asks for the parcel again, with all that it needs.
    """
    outpost = _outposts[name]
    jobs = outpost.receiver.unpack(pickle.loads(content))
    if jobs is None:
        return None
    results: list[dict[str, Any] | UserError] = []
    for job in jobs:
        try:
            compiled: Compiled = outpost.crew.submit(CompilationRunner.compile, job).result()
        except UserError as error:
            results.append(error)
            continue
        fields = dict(vars(compiled))
        del fields["module"]
        if compiled.problem:
            fields["problem"] = outpost.receiver.with_original_paths(compiled.problem)
        results.append(fields)
    return pickle.dumps(results, pickle.HIGHEST_PROTOCOL)


def set_paused(prefix: str, paused: bool) -> None:
    for name, outpost in list(_outposts.items()):
        if name.startswith(prefix):
            outpost.crew.set_paused(paused)
