"""The bundled policy, as the start for one program."""

from collections.abc import Iterable
from pathlib import Path

from compiler_opt.build import guard
from compiler_opt.build.builder import Builder
from compiler_opt.build.runner import Job
from compiler_opt.clang import machine_code
from compiler_opt.clang.driver_command import language_of
from compiler_opt.corpus.corpus import Module
from compiler_opt.policy.directory import PolicyDirectory
from compiler_opt.policy.network import Network
from compiler_opt.search.kinds import INLINING, OPTIONS
from compiler_opt.tune.output import TuningState
from compiler_opt.tune.stage import Stage

_SAMPLED_OBJECTS = 20


def network_for(modules: Iterable[Module]) -> Network | None:
    """Its network, if some of the modules are in a language that it was trained for."""
    policy = PolicyDirectory.bundled()
    trained_for = {name for name, (uses, _) in policy.exceptions().languages.items() if uses}
    if trained_for.isdisjoint(language_of(module.source) for module in modules):
        return None
    return network if isinstance(network := policy.model(), Network) else None


def is_the_start(stage: Stage) -> bool:
    """Whether the stage has no policy of its own yet, and the bundled one is made for its build."""
    output, levels = stage.output, PolicyDirectory.bundled().exceptions_and_scope()[1].levels
    return (
        not stage.start
        and (not output.has_policy() or bool(output.policy.exceptions().languages))
        and not set(levels).isdisjoint(stage.scope.levels)
        and not stage.corpus.uses_lto
        and not any(map(guard.is_bare_metal, stage.corpus.programs))
    )


def objects_as_built(builder: Builder, stage: Stage) -> dict[str, bytes]:
    """The build's own objects, in place of a plain build for which there is no time.

    Empty unless a sample of them is just what plain clang makes of today's sources.
    """
    found = {}
    for module in stage.corpus.modules:
        path, source = stage.plainly_built.get(module.name), Path(module.source)
        if path and path.is_file() and path.stat().st_mtime >= source.stat().st_mtime:
            found[module.name] = path.read_bytes()
    modules = [each for each in stage.corpus.modules if each.name in found]
    jobs = [Job(each) for each in modules[:: 1 + len(modules) // _SAMPLED_OBJECTS]]
    is_plain = [
        machine_code.digest(each.object) == machine_code.digest(found[each.module.name])
        for each in builder.executor.results(jobs, stage.progress)
    ]
    return found if all(is_plain) else {}


def save_untuned(stage: Stage, left_alone: Iterable[Module]) -> None:
    """Makes it the stage's policy, with the user's restrictions. Nothing is measured here."""
    policy = PolicyDirectory.bundled()
    exceptions, scope = policy.exceptions_and_scope()
    modules = stage.corpus.modules
    languages = {
        name: (uses_model and INLINING in stage.kinds, options if OPTIONS in stage.kinds else ())
        for name, (uses_model, options) in exceptions.languages.items()
    }
    own = exceptions.replace(
        languages=languages,
        plain_modules={**{each.name: each.source for each in left_alone}, **stage.not_extracted},
        model_modules={each.name: each.source for each in modules},
        exclude_files=stage.scope.exclude_files,
        exclude_functions=stage.scope.exclude_functions,
        max_stack_growth=stage.max_stack_growth,
    )
    stage.output.policy.write(policy, scope, own)
    # A later run may then train, also on a sample.
    stage.output.write_state(TuningState(trained=False, sampled=True))
