"""Turns gin files and bindings into settings.

Gin parses; nothing is registered with it. So a file's `import` lines cost nothing, and no layer
below this one knows about gin.
"""

import dataclasses
import difflib
import tokenize
import types
import typing
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from gin import config_parser

import compiler_opt
from compiler_opt import settings
from compiler_opt.clang.toolchain import ToolPaths
from compiler_opt.cli import upstream_gin
from compiler_opt.cli.upstream_gin import Reference
from compiler_opt.corpus.flag_edits import FlagEdits
from compiler_opt.errors import UserError

_SECTIONS = {
    section.__name__: section
    for section in (
        ToolPaths,
        FlagEdits,
        settings.NetworkSettings,
        settings.CloningSettings,
        settings.PpoSettings,
        settings.TrainingSettings,
        settings.EvolutionSettings,
        settings.SearchSettings,
    )
}
_TOOL_MACROS = {"clang_path": "clang", "llvm_size_path": "llvm_size", "launcher_path": "launcher"}


@dataclasses.dataclass(frozen=True)
class Configuration:
    tools: ToolPaths
    edits: FlagEdits
    settings: settings.Settings
    # What the user should know about bindings that change nothing here.
    notes: list[str]


@dataclasses.dataclass(frozen=True)
class _Macro:
    name: str


class _Delegate(config_parser.ParserDelegate):
    def configurable_reference(self, scoped_configurable_name: str, evaluate: bool) -> Reference:
        return Reference(scoped_configurable_name.rpartition(".")[2])

    def macro(self, macro_name: str) -> _Macro:
        return _Macro(macro_name)


def read(files: Sequence[str], bindings: Sequence[str], command: str) -> Configuration:
    """The last binding of a name wins. `command` decides what upstream's `train_eval` means."""
    statements = [statement for file in files for statement in _read_file(file, ())]
    for binding in bindings:
        statements += _parse(binding, f"--gin_bindings={binding}", ())
    macros = {name: value for _, name, value in statements if "." not in name}
    used = set(_TOOL_MACROS)

    def resolve(value: Any, origin: str, parents: tuple[str, ...] = ()) -> Any:
        if isinstance(value, _Macro):
            if "." in value.name:  # An enum constant.
                return Reference(value.name.rpartition(".")[2])
            if value.name not in macros or value.name in parents:
                raise UserError(f"{origin}: the macro %{value.name} has no value")
            used.add(value.name)
            return resolve(macros[value.name], origin, (*parents, value.name))
        if isinstance(value, list | tuple):
            return tuple(resolve(item, origin, parents) for item in value)
        if isinstance(value, dict):
            return {key: resolve(item, origin, parents) for key, item in value.items()}
        return value

    final = {
        f"ToolPaths.{field}": (macro, resolve(_Macro(macro), macro))
        for macro, field in _TOOL_MACROS.items()
        if macro in macros
    }
    for origin, name, value in statements:
        if "." in name:
            ours = name.partition(".")[0] in _SECTIONS
            name = name if ours else upstream_gin.full_name(name, origin)
            final.pop(name, None)
            final[name] = (origin, resolve(value, origin))

    translation = upstream_gin.Translation(command)
    values: dict[str, dict[str, Any]] = {section: {} for section in _SECTIONS}
    for name, (origin, value) in final.items():
        ours = name.partition(".")[0] in _SECTIONS
        for target, given in (
            {name: value} if ours else translation.of(name, value, origin)
        ).items():
            section, _, field = target.partition(".")
            _check(section, field, given, f"{origin}: {name}")
            values[section][field] = given
    notes = translation.notes()
    notes += [
        f"nothing reads the gin macro {m}" for m in macros.keys() - used if macros[m] is not None
    ]
    tools, edits, *others = (section(**values[name]) for name, section in _SECTIONS.items())
    return Configuration(tools, edits, settings.Settings(*others), notes)


def _read_file(name: str, parents: tuple[Path, ...]) -> Iterator[tuple[str, str, Any]]:
    # Upstream's files name each other from the repository root; an installed package stands in.
    roots = [
        Path(),
        *(parent.parent for parent in parents[-1:]),
        Path(compiler_opt.__file__).parents[1],
    ]
    path = next((p for root in roots if (p := root / Path(name).expanduser()).is_file()), None)
    if path is None:
        includer = f", which {parents[-1]} includes" if parents else ""
        raise UserError(f"there is no gin file {name}{includer}")
    if path.resolve() in map(Path.resolve, parents):
        raise UserError(f"{path} includes itself")
    try:
        text = path.read_text("utf-8-sig")
    except UnicodeDecodeError:
        raise UserError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    yield from _parse(text, str(path), (*parents, path))


def _parse(text: str, source: str, files: tuple[Path, ...]) -> Iterator[tuple[str, str, Any]]:
    """Each binding's origin, name and value."""
    try:
        statements = list(config_parser.ConfigParser(text, _Delegate()))
    except (SyntaxError, ValueError, tokenize.TokenError) as error:
        hint = (
            "" if files else """\n  A string needs quotes of its own: clang_path="'/bin/clang'"."""
        )
        raise UserError(f"{source} is not valid gin: {error}{hint}") from None
    for statement in statements:
        origin = f"{source}:{statement.location.line_num}" if files else source
        if isinstance(statement, config_parser.IncludeStatement):
            yield from _read_file(statement.filename, files)
        elif isinstance(statement, config_parser.ImportStatement):
            upstream_gin.check_import(statement.module, origin)
        elif isinstance(statement, config_parser.BindingStatement):
            if statement.scope:
                raise UserError(
                    f"{origin}: nothing runs in the scope {statement.scope}/. Remove it."
                )
            yield (
                origin,
                ".".join(filter(None, (statement.selector, statement.arg_name))),
                statement.value,
            )


def _check(section: str, field: str, value: Any, subject: str) -> None:
    hints = typing.get_type_hints(_SECTIONS[section], include_extras=True)
    if field not in hints:
        closest = difflib.get_close_matches(field, hints, cutoff=0.5) or hints
        raise UserError(f"{subject} is not a setting. {section} has {', '.join(closest)}.")
    if not _fits(value, hints[field]):
        expected = settings.describe(hints[field])
        raise UserError(f"{subject} must be {expected}, not {value!r}")


def _fits(value: Any, hint: Any) -> bool:
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin is typing.Annotated:
        return _fits(value, arguments[0]) and arguments[1].holds(value)
    if origin is typing.Literal:
        return value in arguments
    if origin in (types.UnionType, typing.Union):
        return any(_fits(value, argument) for argument in arguments)
    if isinstance(value, tuple):
        return origin in (tuple, Sequence) and all(_fits(item, arguments[0]) for item in value)
    if hint in (int, float):
        return isinstance(value, int | hint) and not isinstance(value, bool)
    return origin is not Sequence and isinstance(value, origin or hint)
