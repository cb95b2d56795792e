"""One of a build's own links, with the places where freshly compiled modules go in."""

import dataclasses

WITHOUT_LTO = " (without LTO)"


@dataclasses.dataclass(frozen=True)
class Object:
    """The object of a corpus module."""

    module: str


@dataclasses.dataclass(frozen=True)
class Stored:
    """An object that is neither a module nor a file of its own."""

    file_name: str
    content: bytes = dataclasses.field(repr=False)


# A string is the path of an object that is no module, such as one made from assembly.
Member = Object | Stored | str


@dataclasses.dataclass(frozen=True)
class Archive:
    """A static library with modules in it, which is packed again for each link."""

    name: str
    members: tuple[Member, ...]

    @property
    def modules(self) -> list[str]:
        return [member.module for member in self.members if isinstance(member, Object)]


@dataclasses.dataclass(frozen=True)
class Library:
    """The shared library that an earlier recipe makes."""

    recipe: str


Argument = Object | Stored | Archive | Library | str


@dataclasses.dataclass(frozen=True)
class Recipe:
    target: str
    """The path of the image in the user's build."""
    linker: str
    directory: str
    """Where the linker runs. Nothing is written there."""
    arguments: tuple[Argument, ...] = dataclasses.field(repr=False)
    """The linker's own arguments, without any that names an output."""
    files: tuple[str, ...] = dataclasses.field(default=(), repr=False)
    """The absolute paths of the files that the arguments name."""
    without_lto: bool = False
    """Whether the build uses LTO here, so that with native objects this is not the real link."""

    @property
    def name(self) -> str:
        """What to call this link in front of the user."""
        return self.target + WITHOUT_LTO * self.without_lto

    @property
    def own_modules(self) -> list[str]:
        """The modules that are not in an archive."""
        return [argument.module for argument in self.arguments if isinstance(argument, Object)]

    @property
    def archives(self) -> list[Archive]:
        return [argument for argument in self.arguments if isinstance(argument, Archive)]

    @property
    def modules(self) -> list[str]:
        packed = [module for archive in self.archives for module in archive.modules]
        return list(dict.fromkeys(self.own_modules + packed))

    @property
    def libraries(self) -> list[str]:
        """The targets of the recipes that must be linked before this one."""
        return [argument.recipe for argument in self.arguments if isinstance(argument, Library)]
