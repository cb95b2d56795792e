"""What a target triple tells. The launcher imports this, so it stays clear of slow imports."""

_NO_SYSTEM = frozenset(("none", "unknown", "elf", "eabi", "eabihf"))
_NOT_FIRMWARE = ("wasm", "nvptx", "amdgcn", "spir", "bpf")


def is_bare_metal(triple: str) -> bool:
    machine, *rest = triple.lower().split("-")
    # The second of several parts is the vendor, unless it is left out.
    system = rest[1:] if len(rest) > 2 or rest[1:] in (["elf"], ["none"]) else rest
    return (
        bool(machine)
        and not machine.startswith(_NOT_FIRMWARE)
        and (_NO_SYSTEM.issuperset(system) and "linux" not in rest)
    )


def without_vendor(triple: str) -> list[str]:
    """The triple's other parts. The vendor only tells who built the compiler."""
    parts = triple.split("-")
    return parts[:1] + parts[2:]
