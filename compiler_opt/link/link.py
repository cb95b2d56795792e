"""Links objects and measures the result, by the standard link or by the user's own."""

import contextlib
import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from compiler_opt.clang.toolchain import Toolchain
from compiler_opt.link import image, sizes, standard_link
from compiler_opt.link.elf import switch_tables
from compiler_opt.link.link_directory import LinkDirectory
from compiler_opt.link.spec import STANDARD_LINK, LinkSpec
from compiler_opt.process.cancellation import CancellationManager


@dataclasses.dataclass(frozen=True)
class Linked:
    size: int
    layout: image.Layout


@contextlib.contextmanager
def images(
    manager: CancellationManager,
    toolchain: Toolchain,
    objects: Mapping[str, bytes],
    specs: Sequence[LinkSpec] = STANDARD_LINK,
) -> Iterator[list[Path]]:
    """Yields the image of each spec, or that of the standard link. `objects` are by module name.

    Raises `ProcessFailed` if the linker refuses, as when an image outgrows its memory region.
    """
    with manager.scratch_folder() as folder:
        if specs:
            link_directory = LinkDirectory(manager, toolchain.clang, objects, folder)
            yield [link_directory.link(spec) for spec in specs]
        else:
            yield [standard_link.run(manager, toolchain, objects.values(), folder)]


def link(
    manager: CancellationManager,
    toolchain: Toolchain,
    objects: Mapping[str, bytes],
    specs: Sequence[LinkSpec] = STANDARD_LINK,
) -> Linked:
    """Links as `images` does, and gives the images' total size and their merged layout."""
    with images(manager, toolchain, objects, specs) as paths:
        total = sum(size.total for size in sizes.measure(manager, toolchain, paths))
        tables = switch_tables.sizes(objects.values())
        layouts = [image.read_layout(manager, toolchain, path, tables) for path in paths]
        if not any(layouts):
            return Linked(total, image.module_layout(manager, toolchain, objects))
        return Linked(total, image.merge(layouts))
