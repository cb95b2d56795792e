"""The sizes that gcc gives the same projects."""

import dataclasses
from collections.abc import Iterator, Sequence

from buildbot.benchmark import lto, tables, targets
from buildbot.benchmark.projects import PROJECTS
from buildbot.benchmark.workbench import Workbench
from compiler_opt.corpus.sample_project import COMPILE_FLAGS, SampleProject
from compiler_opt.link import sizes

_LEVELS = ("-Os", "-Oz")
_FOR_CORTEX_M = "-mthumb -mcpu=cortex-m4 -mfloat-abi=soft"


def gcc(
    bench: Workbench, names: Sequence[str], cross: Sequence[str], lto_builds: Sequence[str]
) -> Iterator[str]:
    """`names` are measured by the standard link. The others are real images, linked by GNU ld."""
    builds = {name: (dataclasses.replace(PROJECTS[name], link_flags=""), "", "") for name in names}
    for name in (each for each in cross if each.startswith("cortex-m")):
        project = targets.TARGETS[name].project
        flags = project.compile_flags.replace("--target=thumbv7em-none-eabi", "-mthumb")
        # Only newlib calls _sbrk, so gcc's LTO would drop it.
        link = f"{_FOR_CORTEX_M} -Wl,--gc-sections -nostdlib" + " -u _sbrk" * ("-flto" in flags)
        builds[name] = (_with_flags(project, flags, link), "arm-none-eabi-", "firmware")
    for name in sorted({each.partition("-")[0] for each in lto_builds if each in lto.BUILDS}):
        project = _with_flags(PROJECTS[name], f"{COMPILE_FLAGS} -flto", "-Wl,--gc-sections")
        builds[f"{name}-lto"] = (project, "", name)
    rows = [
        [name]
        + [f"{bench.result(f'gcc-{name}{each}', _size, bench, *build, each):,}" for each in _LEVELS]
        for name, build in builds.items()
    ]
    yield tables.markdown("Linked bytes with gcc", ["Project", *_LEVELS], rows)


def _with_flags(project: SampleProject, compile_flags: str, link_flags: str) -> SampleProject:
    return dataclasses.replace(project, compile_flags=compile_flags, link_flags=link_flags)


def _size(bench: Workbench, project: SampleProject, prefix: str, image: str, level: str) -> int:
    project = _with_flags(project, project.compile_flags.replace("-Oz", level), project.link_flags)
    source, build = bench.folder / "sources" / project.name, bench.fresh("builds", "gcc")
    project.fetch(bench.manager, source)
    compilers = [f"-DCMAKE_C_COMPILER={prefix}gcc", f"-DCMAKE_CXX_COMPILER={prefix}g++"]
    project.configure(bench.manager, source, build, bench.toolchain.clang, compilers)
    project.build(bench.manager, build, bench.cores)
    if not image:
        return bench.built_size(project.name, build)
    return sizes.measure(bench.manager, bench.toolchain, [build / image])[0].total
