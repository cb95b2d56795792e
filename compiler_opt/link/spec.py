"""One of the user's own links, described so that it can run again on freshly compiled modules."""

import dataclasses
from collections.abc import Iterable
from pathlib import Path

WITHOUT_LTO = " (without LTO)"


@dataclasses.dataclass(frozen=True)
class _Input:
    path: str = dataclasses.field(default="", compare=False, kw_only=True)
    """What the real link calls this file, since linker scripts place sections by that name.

    It is relative to the link's directory. A member's path is relative to its archive's folder.
    """


@dataclasses.dataclass(frozen=True)
class Object(_Input):
    """The object of a corpus module."""

    module: str


@dataclasses.dataclass(frozen=True)
class Stored(_Input):
    """An object or linker script that has no file of its own, so its content is kept here."""

    file_name: str
    content: bytes = dataclasses.field(repr=False)


@dataclasses.dataclass(frozen=True)
class Partial(_Input):
    """The object that `ld -r` makes of modules, which is made again for each link."""

    link: "LinkSpec"


# A string is the path of an object that is no module, such as one made from assembly.
Member = Object | Stored | Partial | str


@dataclasses.dataclass(frozen=True)
class Archive(_Input):
    """A static library with modules in it, which is packed again for each link."""

    name: str
    members: tuple[Member, ...]
    thin: bool = False

    @property
    def modules(self) -> list[str]:
        return modules_in(self.members)


@dataclasses.dataclass(frozen=True)
class Library:
    """A shared library that another of the build's links makes."""

    target: str


File = Object | Stored | Partial | Archive
Argument = File | Library | str


@dataclasses.dataclass(frozen=True)
class LinkSpec:
    target: str
    """The path of the image in the user's build."""
    linker: str
    directory: str
    """Where the real link runs. Nothing is written there."""
    arguments: tuple[Argument, ...] = dataclasses.field(repr=False)
    """The linker's own arguments, without any that names an output."""
    files: tuple[str, ...] = dataclasses.field(default=(), repr=False)
    """The absolute paths of the files that the arguments name."""
    uses_lto: bool = False
    """Whether the build links with LTO. If so, a link of native objects only approximates it."""
    indirect: tuple[File, ...] = dataclasses.field(default=(), repr=False)
    """What the linker opens by itself, as when a linker script has `INPUT` or `GROUP`."""
    launcher: tuple[str, ...] = ()
    """The command that runs the linker, such as our launcher. `links.json` does not store it."""

    @property
    def name(self) -> str:
        """What to call this link in front of the user."""
        return self.target + WITHOUT_LTO * self.uses_lto

    @property
    def words(self) -> list[str]:
        """The arguments that go to the linker as they are."""
        return [argument for argument in self.arguments if isinstance(argument, str)]

    def with_options(self, *options: str, linker: Path | str | None = None) -> "LinkSpec":
        """The same link with `options` at its end, and with `linker` if one is given."""
        arguments = (*self.arguments, *options)
        return dataclasses.replace(self, linker=str(linker or self.linker), arguments=arguments)

    @property
    def inputs(self) -> list[Argument]:
        """The arguments and the indirect files, with each partial link replaced by its inputs."""
        return [
            each
            for item in (*self.arguments, *self.indirect)
            for each in (item.link.inputs if isinstance(item, Partial) else [item])
        ]

    @property
    def own_modules(self) -> list[str]:
        """The modules that are not in an archive."""
        return list(dict.fromkeys(item.module for item in self.inputs if isinstance(item, Object)))

    @property
    def archives(self) -> list[Archive]:
        return [item for item in self.inputs if isinstance(item, Archive)]

    @property
    def modules(self) -> list[str]:
        return list(dict.fromkeys(self.own_modules + modules_in(self.archives)))

    @property
    def libraries(self) -> list[str]:
        """The targets that must be linked before this one."""
        return [argument.target for argument in self.arguments if isinstance(argument, Library)]


# A program without links of its own is measured by the standard link: see standard_link.py.
STANDARD_LINK: tuple[LinkSpec, ...] = ()


def modules_in(items: Iterable[Argument]) -> list[str]:
    modules = []
    for item in items:
        if isinstance(item, Object):
            modules.append(item.module)
        elif isinstance(item, Archive):
            modules += item.modules
        elif isinstance(item, Partial):
            modules += item.link.modules
    return modules
