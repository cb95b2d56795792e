"""A program's flash, RAM and stack, before and after."""

from typing import Any

from compiler_opt.link.checks import Inspection
from compiler_opt.link.elf import stack
from compiler_opt.report.breakdown import growth

# The report holds this many of the deepest entry points, and as many of those that grew most.
_ENTRIES_EACH_WAY = 25
_PROGRAMS_IN_SUMMARY = 5


def rows(plain: Inspection, changed: Inspection) -> dict[str, Any]:
    """What `report.json` holds as a program's `memory`."""
    found: list[dict[str, Any]] = []
    for before, after in zip(plain.images, changed.images, strict=True):
        if not (before.depths and after.depths):
            continue
        for entry in stack.entries(before.depths, after.depths):
            old, new = before.depths.depth(entry.plain), after.depths.depth(entry.changed)
            is_known = entry.name.symbol in plain.demangled
            found.append(
                {
                    "name": (plain if is_known else changed).title(entry.name),
                    "image": after.name if len(changed.images) > 1 else None,
                    **_pair(old.bytes, new.bytes),
                    "recursive": old.is_recursive or new.is_recursive,
                    "dynamic": old.dynamic is not None or new.dynamic is not None,
                }
            )
    deepest = sorted(found, key=lambda row: (-_deepest(row), row["name"]))
    grown = sorted((row for row in deepest if growth(row) > 0), key=lambda row: -growth(row))
    shown = [*deepest[:1], *grown[:_ENTRIES_EACH_WAY], *deepest[:_ENTRIES_EACH_WAY]]
    flash = (sum(image.flash_bytes for image in side.images) for side in (plain, changed))
    ram = [[image.ram_bytes for image in side.images] for side in (plain, changed)]
    return {
        "bare_metal": changed.bare_metal,
        "flash": _pair(*flash),
        "ram": None if None in ram[0] else _pair(*(sum(filter(None, each)) for each in ram)),
        "deepest_stack": _pair(
            max(row["baseline_bytes"] for row in found), max(row["policy_bytes"] for row in found)
        )
        if found
        else None,
        "entry_points": len(found),
        "stack": list({id(row): row for row in shown}.values()),
        "unchecked": list(dict.fromkeys([*plain.unchecked, *changed.unchecked])),
    }


def lines(report: dict[str, Any]) -> list[str]:
    """For the terminal's summary. Flash and RAM are left out where there is an operating system."""
    programs = [program for program in report["programs"] if program.get("memory")]
    found = []
    for program in programs[:_PROGRAMS_IN_SUMMARY]:
        prefix = f"{program['name']}: " if len(report["programs"]) > 1 else ""
        found += [prefix + line for line in _lines(program["memory"])]
    if found and len(programs) > _PROGRAMS_IN_SUMMARY:
        found.append("The report has the memory of the other programs.")
    return found


def _lines(memory: dict[str, Any]) -> list[str]:
    found = []
    if memory["bare_metal"] and memory["ram"]:
        found.append(f"Flash: {_change(memory['flash'])}. RAM: {_change(memory['ram'])}.")
    if memory["stack"]:
        line = f"Deepest stack along direct calls: {_change(memory['deepest_stack'])}"
        line += ", with one level of recursion" * memory["stack"][0]["recursive"]
        line += ", plus frames of variable size" * memory["stack"][0]["dynamic"]
        most = max(memory["stack"], key=growth)
        if growth(most) > 0:
            found.append(f"{line}. {most['name']} grew most: {_change(most)}.")
        else:
            found.append(f"{line}. No entry point's stack grew.")
    if memory["bare_metal"]:
        found += [f"The stack was not checked: {reason}." for reason in memory["unchecked"]]
    return found


def _pair(before: int, after: int) -> dict[str, int]:
    return {"baseline_bytes": before, "policy_bytes": after}


def _deepest(row: dict[str, Any]) -> int:
    return max(row["baseline_bytes"], row["policy_bytes"])


def _change(row: dict[str, Any]) -> str:
    return f"{row['baseline_bytes']:,} -> {row['policy_bytes']:,} bytes"
