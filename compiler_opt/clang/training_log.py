"""Development mode: clang runs the model itself, and logs each decision."""

from pathlib import Path

from compiler_opt.clang import channel


def flags(log: Path, policy: Path | None) -> list[str]:
    """Without a policy directory, the heuristic decides."""
    options = ["-enable-ml-inliner=development", f"-training-log={log}"]
    if policy:
        options.append(f"-ml-inliner-model-under-training={policy}")
    return channel.mllvm(options)


def read(log: Path, names: list[str]) -> tuple[list[bytes], list[bool]]:
    """Each observation, cut down to the int64 features `names`, and each decision."""
    if not log.exists():
        return [], []  # At -O0 the inliner does not run.
    with log.open("rb") as stream:
        starts, size = {}, 0
        for spec in channel.read_header(stream) or ():
            starts[spec["name"]] = size
            size += channel.tensor_bytes(spec)
        rows = list(channel.read_observations(stream, size))

    def field(row: bytes, name: str) -> bytes:
        return row[starts[name] : starts[name] + 8]

    observations = [b"".join(field(row, name) for name in names) for row in rows]
    return observations, [any(field(row, channel.DECISION)) for row in rows]
