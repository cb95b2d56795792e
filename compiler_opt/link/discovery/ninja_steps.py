"""Lists the steps of a Ninja build, with the response files that exist only while a step runs."""

import json
import os
import re
import shlex
import shutil
from pathlib import Path

from compiler_opt.link.discovery.steps import BuildStep, Unreadable
from compiler_opt.process.cancellation import CancellationManager, ProcessFailed

_SEPARATOR, _NAME, _CONTENT = "\x1f", "\x1e", "\x1d"
_COMMAND = re.compile(r"^( +command *= *)", re.MULTILINE)
_INCLUDE = re.compile(r"^(include|subninja) +(.+?)\r?$", re.MULTILINE)


def read(manifest: Path, manager: CancellationManager) -> list[BuildStep]:
    """Raises `Unreadable`."""
    ninja = shutil.which("ninja") or shutil.which("ninja-build")
    if not ninja:
        raise Unreadable(f"ninja, which reads {manifest}, is not on PATH")
    try:
        with manager.scratch_folder() as folder:
            name = _copy(manifest, manifest.parent, folder, {})
            listed = manager.run([ninja, "-f", name, "-t", "compdb"], cwd=folder)
        entries = json.loads(os.fsdecode(listed), strict=False)
    except (ProcessFailed, OSError, ValueError) as error:
        raise Unreadable(f"ninja cannot list the steps of {manifest}: {error}") from None
    outputs = {entry["command"]: entry.get("output", "") for entry in entries}
    return [
        BuildStep.parse(_script(text), manifest.parent, output) for text, output in outputs.items()
    ]


def _copy(file: Path, top: Path, folder: Path, names: dict[Path, str]) -> str:
    """Copies the manifest so that each command starts with its response file's name and content.

    `ninja -t compdb -x` fills in only a bare `@file`, and not one in quotes or behind `-Wl,`.
    """

    def include(match: re.Match[str]) -> str:
        path = top / re.sub(r"\$([ :$])", r"\1", match[2])
        if path.is_file():
            return f"{match[1]} {_copy(path, top, folder, names)}"
        escaped_top = re.sub(r"[ :$]", r"$\g<0>", str(top))
        return match[0] if match[2].startswith("/") else f"{match[1]} {escaped_top}/{match[2]}"

    if file not in names:
        names[file] = f"{len(names)}.ninja"
        text = _INCLUDE.sub(include, os.fsdecode(file.read_bytes()))
        # Ninja 1.11 takes a second use of a rule's variable for a cycle.
        for variable, mark in (("rspfile_content", _CONTENT), ("rspfile", _NAME)):
            text = re.sub(rf"\$({variable}\b|\{{{variable}\}})", mark, text)
        text = _COMMAND.sub(rf"\1$rspfile{_SEPARATOR}$rspfile_content{_SEPARATOR}", text)
        (folder / names[file]).write_bytes(os.fsencode(text))
    return names[file]


def _script(text: str) -> str:
    if text.count(_SEPARATOR) < 2:
        return text
    name, content, script = text.split(_SEPARATOR, 2)
    if not name:
        return script
    content = content.replace("\n", " ")
    script = script.replace(_NAME, name).replace(_CONTENT, content)
    file = rf"""["']*{re.escape(name.strip("'"))}["']*"""

    def for_linker(match: re.Match[str]) -> str:
        try:
            words = [each for word in shlex.split(content) for each in ("-Xlinker", word)]
        except ValueError:
            return match[0]
        before, after = (f"-Wl,{part.strip(',')}" * bool(part) for part in match.groups(""))
        return f"{before} {shlex.join(words)} {after}"

    script = re.sub(rf"-Wl,(\S*,)?@{file}(,\S+)?", for_linker, script)
    forms = rf"""["']?@{file}|\$\(cat {file}\)|`cat {file}`"""
    return re.sub(forms, lambda _: content, script)
