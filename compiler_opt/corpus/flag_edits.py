"""The user's changes to each module's compile command."""

import dataclasses
from collections.abc import Mapping, Sequence

from compiler_opt.errors import UserError

# These take their value as the next argument even when it starts with a dash.
_FORWARDING = frozenset({"-mllvm", "-Xclang", "-target-feature", "-Xlinker", "-Xassembler"})


@dataclasses.dataclass(frozen=True)
class FlagEdits:
    """Flags to append, to delete and to give a new value. The last two match by prefix."""

    add: Sequence[str] = ()
    delete: Sequence[str] = ()
    replace: Mapping[str, str] = dataclasses.field(default_factory=dict)

    def __post_init__(self) -> None:
        for name, flags in (("add_flags", self.add), ("delete_flags", self.delete)):
            if not isinstance(flags, list | tuple) or not all(isinstance(f, str) for f in flags):
                raise UserError(f"{name} must be a list of strings, like ['-g'], not {flags!r}")
        if not isinstance(self.replace, Mapping):
            raise UserError(f"replace_flags must map flags to values, not {self.replace!r}")
        added, deleted, replaced = (
            {flag.partition("=")[0] for flag in flags}
            for flags in (self.add, self.delete, self.replace)
        )
        if twice := (added & deleted) | (added & replaced) | (deleted & replaced):
            raise UserError(
                f"{min(twice)} is in two of add_flags, delete_flags and replace_flags. "
                "To change its value, name it in replace_flags alone."
            )

    def apply(self, arguments: Sequence[str]) -> list[str]:
        """Deletes and replaces. The caller appends `add`, after the input file."""
        edited: list[str] = []
        replaced: list[str] = []
        position = 0
        while position < len(arguments):
            flag = arguments[position]
            width = 2 if _has_separate_value(arguments, position) else 1
            if flag.startswith(tuple(self.delete)):
                if edited and edited[-1] in _FORWARDING:
                    edited.pop()
                position += width
            elif key := next((key for key in self.replace if flag.startswith(key)), None):
                name, joined, _ = flag.partition("=")
                if not joined and width == 1:
                    raise UserError(f"cannot replace the value of {flag}, which has none")
                value = str(self.replace[key])
                edited += [f"{name}={value}"] if joined else [flag, value]
                replaced.append(key)
                position += width
            else:
                edited.append(flag)
                position += 1
        for key in self.replace:
            if (count := replaced.count(key)) != 1:
                raise UserError(
                    f"replace_flags needs {key} exactly once in the command, not {count} times. "
                    "Use add_flags for a flag that is absent."
                )
        return edited


def _has_separate_value(arguments: Sequence[str], position: int) -> bool:
    # A stored command has no input file, so whatever is not a flag is the value of one.
    flag, following = arguments[position], arguments[position + 1 : position + 2]
    if not following or "=" in flag:
        return False
    return flag in _FORWARDING or not following[0].startswith("-")
