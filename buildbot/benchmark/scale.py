"""Time and peak memory of each command, on ever more copies of a few tiny modules."""

import json
import math
import re
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from buildbot.benchmark import tables, usage
from buildbot.benchmark.workbench import Workbench
from compiler_opt.corpus.sample_project import COMPILE_FLAGS
from compiler_opt.errors import UserError
from compiler_opt.process import atomic
from compiler_opt.process.cancellation import TimedOut

SIZES = (300, 3_000, 30_000)
BUDGETED = ("train_locally", "es_trainer", "tune", "shrink")
COMMANDS = (
    "extract_ir",
    "make_corpus",
    "combine_training_corpus",
    "generate_default_trace",
    "generate_vocab",
    "train_bc",
    "feature_importance",
    "evaluate",
    *BUDGETED,
)

_ORIGINALS = 5
_PARTS = 10
_SAMPLE_SECONDS = 0.1
# A command that takes this many budgets is stopped.
_PATIENCE = 2
_GAIN = re.compile(r"^\[ *(\d+) s\] +best so far: (-?[\d.]+)%", re.MULTILINE)

# The heuristic keeps `Twice#`, though inlining both calls removes it. It inlines `Pass#` and keeps
# `Often#`, both rightly. Each copy has its own `state`, so the linker folds none.
_SOURCE = """
int Effect(int);
static volatile int state;
static int Pass#(int x) { return Effect(x); }
static int Twice#(int x) { return Effect(x + 1#) + state; }
static int Often#(int x) { return Effect(x) * Effect(x + 1#) + Effect(x - state) / Effect(3); }
int First#(int x) { return Pass#(x) - Pass#(x + state); }
int Second#(int x) { return Twice#(x) - Twice#(x + state); }
int Third#(int x) { return Often#(x) + Often#(Often#(x + 1)); }
"""


def scale(
    bench: Workbench,
    sizes: Sequence[int] = SIZES,
    commands: Sequence[str] = COMMANDS,
    seconds: float = 30,
) -> Iterator[str]:
    """`seconds` is the time budget of the commands that need one."""
    if unknown := set(commands).difference(COMMANDS):
        raise UserError(f"the scale suite knows {', '.join(COMMANDS)}, not {min(unknown)}")
    inputs = _Inputs(bench)
    rows = []
    for command in commands:
        budget = seconds if command in BUDGETED else None
        label = f"{command}-{budget:g}s" if budget else command
        cells = [
            bench.result(f"scale-{label}-{size}", _measure, inputs, command, size, budget)
            for size in sizes
        ]
        rows.append([f"`{command}`", f"{budget:g} s" if budget else "", *map(_show, cells)])
    header = ["Command", "Budget", *(f"{size:,} modules" for size in sizes)]
    yield tables.markdown(f"Time and peak memory on copies of {_ORIGINALS} modules", header, rows)


def _show(cell: dict[str, Any]) -> str:
    if not cell:
        return f"stopped after {_PATIENCE} budgets"
    text = f"{cell['seconds']:,.1f} s, {cell['peak_bytes'] / 1e6:,.0f} MB"
    if "gain" in cell:
        text += f", {cell['gain']:.2f}% smaller"
    if "first_gain_seconds" in cell:
        text += f" (first at {cell['first_gain_seconds']} s)"
    return text


def _measure(inputs: "_Inputs", command: str, size: int, budget: float | None) -> dict[str, Any]:
    bench = inputs.bench
    output = bench.fresh("scale", "output")
    line = inputs.line(command, size, output) + ([f"--time_budget={budget}"] if budget else [])
    log = inputs.folder / f"{command}-{size}.log"
    timeout = _PATIENCE * budget if budget else math.inf
    try:
        used = usage.watch_with_log(
            bench.manager, line, bench.cores, log, interval=_SAMPLE_SECONDS, timeout=timeout
        )
    except TimedOut:
        return {}
    cell = {key: used[key] for key in ("seconds", "peak_bytes")}
    if gains := [(int(at), float(gain)) for at, gain in _GAIN.findall(log.read_text())]:
        cell["gain"] = gains[-1][1]
        if first := next((at for at, gain in gains if gain > 0), None):
            cell["first_gain_seconds"] = first
    return cell


class _Inputs:
    """What the commands read, each made once and outside the time measured."""

    def __init__(self, bench: Workbench) -> None:
        self.bench = bench
        self.folder = bench.folder / "scale"

    def line(self, command: str, size: int, output: Path) -> list[str]:
        run, compiling = self.bench.command, self.bench.compiling_flags()
        match command:
            case "extract_ir":
                source = f"--input={self._build(size)}"
                return run(command, source, f"--output_dir={output}", compiling[1])
            case "make_corpus":
                source = f"--input_dir={self._corpus(size)}"
                return run(command, source, f"--output_dir={output}", compiling[0])
            case "combine_training_corpus":
                for part in range(_PARTS):
                    shutil.copytree(self._corpus(max(size // _PARTS, 1)), output / str(part))
                return run(command, f"--root_dir={output}")
            case "generate_default_trace":
                source = f"--data_path={self._corpus(size)}"
                return run(command, source, f"--output_path={output / 'trace'}", *compiling)
            case "generate_vocab":
                return run(command, f"--input={self._trace(size)}", f"--output_dir={output}")
            case "train_bc":
                return run(command, f"--data_path={self._trace(size)}", f"--root_dir={output}")
            case "feature_importance":
                sources = [f"--data_path={self._trace(size)}", f"--model_path={self._policy()}"]
                return run(command, *sources, f"--output_file={output / 'importance.json'}")
            case "train_locally" | "es_trainer":
                target = f"--{'output_path' if command == 'es_trainer' else 'root_dir'}={output}"
                flag = "train_corpora" if command == "es_trainer" else "data_path"
                return run(command, f"--{flag}={self._corpus(size)}", target, *compiling)
            case "shrink":
                sources = [f"--input={self._build(size)}", "--standard_link"]
            case _:
                sources = [f"--data_path={self._corpus(size)}"]
                sources += [f"--policy_path={self._policy()}"] if command == "evaluate" else []
        return run("compiler-opt", command, *sources, f"--output_dir={output}", *compiling)

    def _made(self, command: str, size: int, product: str = "") -> Path:
        """The output of one of the commands, as the input of others."""
        path = self.folder / f"{command}-{size}"
        if not path.exists():
            with atomic.new_directory(path) as partial:
                self.bench.manager.run(self.line(command, size, partial), math.inf)
        return path / product

    def _corpus(self, size: int) -> Path:
        return self._made("extract_ir", size)

    def _policy(self) -> Path:
        return self._made("train_bc", _ORIGINALS, "saved_policy")

    def _trace(self, size: int) -> Path:
        """Copies give equal records, and traces concatenate, so this needs no pass of its own."""
        records = self._made("generate_default_trace", _ORIGINALS, "trace").read_bytes()
        path = self.folder / f"trace-{size}"
        atomic.write(path, records * math.ceil(size / _ORIGINALS))
        return path

    def _build(self, size: int) -> Path:
        """A finished build with embedded bitcode, whose objects are hard links to the originals."""
        path = self.folder / f"build-{size}"
        if path.exists():
            return path
        with atomic.new_directory(path) as partial:
            entries = []
            for number in range(size):
                original, name = number % _ORIGINALS, f"{number}.o"
                source = f"{original}.cc"
                words = [str(self.bench.toolchain.clang), *COMPILE_FLAGS.split()]
                words += ["-Xclang", "-fembed-bitcode=all", "-c", source, "-o", name]
                if number == original:
                    (partial / source).write_text(_SOURCE.replace("#", str(original)))
                    self.bench.manager.run(words, cwd=partial)
                else:
                    (partial / name).hardlink_to(partial / f"{original}.o")
                entries.append({"directory": str(path), "file": source, "arguments": words})
            (partial / "compile_commands.json").write_text(json.dumps(entries))
        return path
