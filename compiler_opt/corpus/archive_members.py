"""Puts the members of static archives in the archives' place, among the objects of a build."""

import collections
import dataclasses
from collections.abc import Iterator
from pathlib import Path

from compiler_opt.clang import tools
from compiler_opt.clang.build_object import BuildObject
from compiler_opt.corpus.module_names import module_names
from compiler_opt.corpus.outcome import ExtractOutcome, ExtractResult
from compiler_opt.corpus.user_build import ARCHIVE_SUFFIXES, UserBuild, without_repeats
from compiler_opt.link.archives import Archiver, numbered
from compiler_opt.process.cancellation import CancellationManager, ProcessFailed


def unpack(
    build: UserBuild, manager: CancellationManager, clang_path: str | None = None
) -> UserBuild:
    """The members last as long as `manager`. Their modules are named like `libz.a/crc32.o`."""
    entries: list[BuildObject | ExtractResult] = [*build.rejected]
    names = module_names([(item.directory, item.path) for item in build.objects])
    for item, name in zip(build.objects, names, strict=True):
        if item.path.suffix not in ARCHIVE_SUFFIXES or not item.path.is_file():
            entries.append(item)
            continue
        archiver = Archiver(manager, tools.find("clang", clang_path))
        try:
            entries += list(_members(item, name, archiver, manager.scratch / "members")) or [item]
        except (ProcessFailed, OSError) as error:
            entries.append(ExtractResult(item.subject, ExtractOutcome.UNREADABLE, str(error)))
    return without_repeats(build.origin, entries)


def _members(item: BuildObject, name: str, archiver: Archiver, top: Path) -> Iterator[BuildObject]:
    seen: collections.Counter[Path] = collections.Counter()
    for member in archiver.members(item.path):
        if isinstance(member, Path):
            yield dataclasses.replace(item, subject=str(member), path=member)
            continue
        place = numbered(Path(Path(member.file_name).name), seen)
        path = top / name / place
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(member.content)
        yield BuildObject(f"{item.subject}({place})", top, path)
