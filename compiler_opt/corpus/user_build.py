"""Lists the objects of a build, from a compilation database, a link command or a folder."""

import dataclasses
import json
import os
import re
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from compiler_opt.clang import configurations, response_file
from compiler_opt.clang.build_object import BuildObject
from compiler_opt.clang.driver_command import DriverCommand, implied_object
from compiler_opt.corpus import limits
from compiler_opt.corpus.outcome import ExtractOutcome, ExtractResult
from compiler_opt.errors import UserError
from compiler_opt.link.formats import OBJECT_SUFFIXES, is_image

INPUT_TYPES = ("json", "params", "directory", "bazel_aquery")
# Bazel gives the second to a library that is linked whole.
ARCHIVE_SUFFIXES = (".a", ".lo")


@dataclasses.dataclass(frozen=True)
class UserBuild:
    origin: Path
    objects: list[BuildObject]
    rejected: list[ExtractResult]
    """The entries that name no object of their own."""

    @property
    def top_folder(self) -> Path:
        """The build folder. The source folder often has a symbolic link to its database."""
        origin = self.origin.resolve()
        return origin if origin.is_dir() else origin.parent


def read_build(
    path: Path, input_type: str = "json", obj_base_dir: Path = Path(), targets: Sequence[str] = ()
) -> UserBuild:
    """Reads one of `INPUT_TYPES`. For "json", `path` may be the folder that holds the database.

    `targets` such as `Release/app` choose among the configurations of Ninja Multi-Config.
    """
    if input_type == "json" and path.is_dir():
        path /= "compile_commands.json"
        if not path.exists():
            raise UserError(
                f"{path} does not exist. CMake writes it with -DCMAKE_EXPORT_COMPILE_COMMANDS=ON, "
                "GN with --export-compile-commands, and `bear -- make` records any build. "
                "To read objects with embedded bitcode instead, use "
                "extract_ir --input_type=directory."
            )
    if input_type == "json":
        entries = _database_entries(path, targets)
    elif input_type == "directory" and path.suffix in ARCHIVE_SUFFIXES and path.is_file():
        entries = _objects_at([path.name], path.parent)
    elif input_type == "directory":
        entries = _objects_at(files_under(path, ".o"), path)
    elif input_type == "params":
        entries = _objects_at(_linked_objects(_params(path, obj_base_dir)), obj_base_dir)
    else:
        entries = _objects_at(_bazel_inputs(path, obj_base_dir), obj_base_dir)
    if not entries:
        raise UserError(f"found no objects in {path}. Check that --input_type={input_type} fits.")
    limits.check_count(len(entries), path)
    return without_repeats(path, entries)


def files_under(folder: Path, suffix: str) -> list[str]:
    """The sorted relative paths of the files that end in `suffix`, at any depth."""
    if not folder.is_dir():
        raise UserError(f"{folder} is not a folder")
    paths = folder.rglob(f"*{suffix}")
    return sorted(str(path.relative_to(folder)) for path in paths if not path.is_dir())


def _absolute(directory: Path, path: str = "") -> Path:
    # Not resolved: Bazel's output tree is made of links, whose targets would make poor names.
    return Path(os.path.normpath(directory.absolute() / path))


def _objects_at(paths: list[str], base: Path) -> list[BuildObject | ExtractResult]:
    return [BuildObject(path, _absolute(base), base.absolute() / path) for path in paths]


def _read_text(path: Path) -> str:
    try:
        limits.check_list(path)
        text = path.read_text(encoding="utf-8-sig", errors="surrogateescape")
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror}") from None
    if "\0" in text:
        raise UserError(f"{path} is not UTF-8 text")
    return text


def _read_json(path: Path) -> Any:
    try:
        return json.loads(_read_text(path))
    except ValueError as error:
        raise UserError(f"{path} is not valid JSON: {error}. Check --input_type.") from None


def _database_entries(database: Path, targets: Sequence[str]) -> list[BuildObject | ExtractResult]:
    entries = _read_json(database)
    if not isinstance(entries, list):
        raise UserError(f"{database} is not a list of compile commands. Check --input_type.")
    if not entries:
        raise UserError(
            f"{database} has no entries. If bear wrote it, clean the build and record it again."
        )
    limits.check_count(len(entries), database)
    read: list[BuildObject | ExtractResult] = []
    for number, entry in enumerate(entries, start=1):
        try:
            read.append(_database_entry(entry, database.parent))
        except ValueError as error:
            read.append(ExtractResult(f"entry {number}", ExtractOutcome.BAD_ENTRY, str(error)))
    commands = [each.command for each in read if isinstance(each, BuildObject) and each.command]
    if not (chosen := configurations.choose(commands, targets)):
        return read
    # A rejected entry has no parsed command, so each configuration is read from the entry's text.
    texts = (re.search(r"CMAKE_INTDIR=[\\\"]+([^\\\"]+)", json.dumps(entry)) for entry in entries)
    return [each for each, text in zip(read, texts, strict=True) if not text or text[1] in chosen]


def _database_entry(entry: Any, database_folder: Path) -> BuildObject | ExtractResult:
    if not isinstance(entry, dict):
        raise ValueError("it is not a JSON object")
    words = entry.get("arguments") or shlex.split(_text(entry, "command"))
    if not words or not isinstance(words, list) or not all(isinstance(w, str) for w in words):
        raise ValueError('it needs a list of strings under "arguments", or a "command"')
    if any("\0" in word for word in words):
        raise ValueError("its command holds a NUL character")
    directory = _absolute(database_folder, _text(entry, "directory"))
    command = DriverCommand(words, str(directory))
    file = _text(entry, "file")
    # A command with several sources has an entry for each.
    listed = (s for s in command.sources if _absolute(directory, s) == _absolute(directory, file))
    source: str = command.source or next(listed, "") or file
    language = command.sources.get(source, "")
    if language.startswith("assembler"):
        return ExtractResult(source, ExtractOutcome.ASSEMBLY)
    if command.stops_early or language.endswith("-header") or not source:
        return ExtractResult(source or command.compiler, ExtractOutcome.NOT_A_COMPILE)
    if not (command.links and language):
        output = command.named_output or _text(entry, "output") or implied_object(source)
        # Bear adds -c even to a command that links, so the output's content must tell.
        if output.endswith(OBJECT_SUFFIXES) or not is_image(directory / output):
            return BuildObject(source, directory, directory / output, command)
    # The command goes from source to program, so its object is never on disk.
    path = directory / implied_object(source)
    return BuildObject(source, directory, path, command, overwritten=True)


def _text(entry: dict[str, Any], key: str) -> str:
    value = entry.get(key) or ""
    if not isinstance(value, str) or "\0" in value:
        raise ValueError(f'"{key}" must be a string, not {json.dumps(value)}')
    return value


def _params(path: Path, base: Path) -> list[str]:
    """Bazel writes one bare argument a line. Other tools quote, and put many on a line."""
    arguments = []
    try:
        for line in map(str.strip, _read_text(path).splitlines()):
            is_one_path = os.path.isfile(base / line)  # noqa: PTH113 (a long line is no error)
            arguments += [line] if is_one_path else shlex.split(line, comments=line[:1] == "#")
        return response_file.expand([word for word in arguments if word], str(base))
    except ValueError as error:
        raise UserError(f"{path} is not a linker parameter file: {error}") from None


def _bazel_inputs(path: Path, base: Path) -> list[str]:
    """The inputs of the last link. Most of its arguments are in a parameter file."""
    try:
        links = [
            action for action in _read_json(path)["actions"] if action["mnemonic"] == "CppLink"
        ]
        words = list(map(str, links[-1]["arguments"]))
        included = {
            f"@{each['execPath']}": list(map(str, each["arguments"]))
            for each in links[-1].get("paramFiles", ())
        }
    except (LookupError, TypeError):
        raise UserError(
            f"{path} holds no CppLink action with arguments. "
            "Write it with `bazel aquery --output=jsonproto TARGET`."
        ) from None
    arguments = []
    for word in words:
        if word in included or not word.startswith("@"):
            arguments += included.get(word, [word])
        elif (base / word[1:]).exists():
            arguments += _params(base / word[1:], base)
        else:
            raise UserError(
                f"the link in {path} reads {base / word[1:]}, which does not exist. Give "
                "--obj_base_dir=$(bazel info execution_root), or aquery --include_param_files."
            )
    if "-o" in arguments:
        return _linked_objects(arguments)
    # The action packs a static library.
    return [argument for argument in arguments if argument.endswith(OBJECT_SUFFIXES)]


def _linked_objects(arguments: list[str]) -> list[str]:
    """The objects and archives of a link. Without `-o`, the arguments are a plain list of them."""
    if "-o" in arguments:
        output = arguments.index("-o")
        inputs = arguments[:output] + arguments[output + 2 :]
        arguments = [word for word in inputs if word.endswith(OBJECT_SUFFIXES + ARCHIVE_SUFFIXES)]
    return [argument for argument in arguments if not argument.startswith("-")]


def without_repeats(origin: Path, entries: list[BuildObject | ExtractResult]) -> UserBuild:
    """Rejects repeated entries. Where sources share an output, only the last one's is on disk."""
    objects: list[BuildObject] = []
    rejected: list[ExtractResult] = []
    sources: dict[Path, set[Path]] = {}
    for entry in reversed(entries):
        if isinstance(entry, ExtractResult):
            rejected.append(entry)
            continue
        later = sources.setdefault(_absolute(entry.path), set())
        source = _absolute(entry.directory, entry.subject)
        if source in later:
            rejected.append(ExtractResult(entry.subject, ExtractOutcome.REPEATED))
        else:
            objects.append(dataclasses.replace(entry, overwritten=True) if later else entry)
            later.add(source)
    return UserBuild(origin, objects[::-1], rejected[::-1])
