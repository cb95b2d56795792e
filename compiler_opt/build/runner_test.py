import dataclasses
import os
import shutil
import subprocess

import numpy as np
import pytest

from compiler_opt.build.runner import CompilationRunner, Job, Outcome, Record
from compiler_opt.clang.toolchain import ToolPaths, discover
from compiler_opt.corpus.corpus import load
from compiler_opt.link.image import symbol_id
from compiler_opt.policy import sites
from compiler_opt.policy.directory import PolicyDirectory
from compiler_opt.policy.policy import Rule
from compiler_opt.process.cancellation import CancellationManager
from compiler_opt.testing import projects
from compiler_opt.testing.policies import eager
from compiler_opt.testing.processes import mentioning

EVERYTHING = Record.FEATURES | Record.DEFAULTS | Record.SYMBOLS


@pytest.fixture
def runner(manager, toolchain):
    return CompilationRunner(manager, toolchain)


def only_module(folder, text, flags=projects.FLAGS, **options):
    return load(projects.corpus(folder, {"a.cc": text}, flags=flags, **options)).modules[0]


@pytest.mark.parametrize("major", [19, 22])
def test_the_dialogue_on_each_clang(manager, tmp_path, major):
    toolchain = discover(manager, ToolPaths(f"clang-{major}"))
    module = only_module(tmp_path, projects.source(1), clang=toolchain.clang)
    plain, heuristic, policy = (
        CompilationRunner(manager, toolchain).compile(Job(module, rule, EVERYTHING))
        for rule in (None, Rule(), Rule(eager()))
    )
    assert heuristic.object == plain.object != policy.object
    for compiled in (heuristic, policy):
        column = dict(zip(toolchain.features, compiled.decisions.features.T, strict=True))
        assert column["callee_basic_block_count"].min() == 1
        assert (compiled.decisions.defaults == (column["cost_estimate"] < 5)).all()
    inlined = set(heuristic.decisions.callees[heuristic.decisions.inlined])
    assert inlined == {symbol_id(b"_Z4tinyi")}


def test_the_exported_model_gives_the_networks_object(runner, corpus, exported_dir):
    policies = (eager(), PolicyDirectory(exported_dir).tflite())
    first, second = (runner.compile(Job(corpus.modules[0], Rule(policy))) for policy in policies)
    assert first.ok and first.object == second.object


def test_an_override_changes_the_sites_with_its_key(runner, toolchain, corpus):
    job = Job(corpus.modules[1], Rule(), record=EVERYTHING)
    base = runner.compile(job).decisions
    keys = sites.keys(toolchain.features, base.features)[base.callees == symbol_id(b"_Z5ofteni")]
    overrides = {int(keys[0, sites.KeyLevel.CALLEE]): True}
    changed = runner.compile(dataclasses.replace(job, rule=Rule(sites=overrides))).decisions
    assert (
        changed.callees[changed.by_model != changed.inlined].tolist()
        == [symbol_id(b"_Z5ofteni")] * 8
    )
    limited = dataclasses.replace(job, rule=Rule(sites=overrides), max_decisions=3)
    assert "more than 3 questions" in runner.compile(limited).problem


def test_mandatory_inlining_does_not_shift_the_names(runner, tmp_path):
    text = """
        int effect(int);
        __attribute__((always_inline)) inline int forced(int x) { return effect(x); }
        static int apply(int (*f)(int), int x) { return f(x); }
        int asked(int x) { return effect(x) * effect(x + 1) * effect(x + 2); }
        int first(int x) { return apply(forced, x); }
        int second(int x) { return asked(x) + apply(effect, x); }"""
    decisions = runner.compile(Job(only_module(tmp_path, text), Rule(), EVERYTHING)).decisions
    assert decisions.callees[~decisions.inlined].tolist() == [symbol_id(b"_Z5askedi")]
    assert symbol_id(b"_Z6forcedi") not in decisions.callees


@pytest.mark.parametrize("flags", [["-Oz"], ["-O0"]])
def test_no_decisions_is_no_failure(runner, tmp_path, flags):
    module = only_module(tmp_path, "int f() { return 1; }", flags)
    compiled = runner.compile(Job(module, Rule(), record=EVERYTHING))
    assert compiled.outcome == Outcome.NO_DECISIONS and compiled.object


def test_a_failure_has_clangs_message_and_a_command_that_repeats_it(runner, tmp_path):
    text = """
        __attribute__((error("reached the back end"))) void forbidden();
        inline void once(int x) { if (x) forbidden(); }
        void f() { once(1); }"""
    compiled = runner.compile(Job(only_module(tmp_path, text), Rule(eager())))
    message, command = compiled.problem.split("To reproduce: ")
    assert compiled.outcome == Outcome.FAILED and "reached the back end" in message
    environment = {**os.environ, "TMPDIR": str(tmp_path)}
    again = subprocess.run(command, shell=True, capture_output=True, env=environment, timeout=60)
    assert again.returncode and b"reached the back end" in again.stderr


@pytest.mark.parametrize("suffix", [".bc", ".cmd"])
def test_a_file_that_is_cut_short_fails_only_its_module(runner, corpus_dir, tmp_path, suffix):
    broken, whole, _ = load(shutil.copytree(corpus_dir, tmp_path / "corpus")).modules
    path = broken.bitcode.with_suffix(suffix)
    path.write_bytes(path.read_bytes()[: -101 if suffix == ".bc" else 3])
    assert runner.compile(Job(broken, Rule())).outcome == Outcome.FAILED
    assert runner.compile(Job(whole, Rule())).ok


@dataclasses.dataclass
class Saboteur:
    """Sends clang a signal in the middle of the dialogue."""

    bitcode: object
    signal: int
    inputs = ()

    def advisor(self, names):
        def advise(observation):
            for clang in mentioning(self.bitcode):
                clang.send_signal(self.signal)
            return False

        return advise


@pytest.mark.parametrize(
    ("signal", "outcome"), [(9, Outcome.FAILED), (11, Outcome.FAILED), (19, Outcome.TIMED_OUT)]
)
def test_clang_is_killed_crashes_or_hangs(toolchain, tmp_path, signal, outcome):
    module = only_module(tmp_path, projects.source(1))
    with CancellationManager(timeout=2) as manager:
        job = Job(module, Rule(Saboteur(module.bitcode, signal)), record=EVERYTHING)
        assert CompilationRunner(manager, toolchain).compile(job).outcome == outcome
    assert not mentioning(module.bitcode)


def test_a_corpus_compile_writes_nothing_into_the_build(runner, tmp_path, monkeypatch):
    module = only_module(tmp_path, projects.source(1), ["-Oz", "-g"])
    side_outputs = ["-dependency-file", "a.d", "-MT", "a.o", "-split-dwarf-output", "a.dwo"]
    with module.bitcode.with_suffix(".cmd").open("a") as command:
        command.write("\0".join([*side_outputs, "-split-dwarf-file", "a.dwo", ""]))
    monkeypatch.chdir(tmp_path)
    before = set(tmp_path.rglob("*"))
    compiled = runner.compile(Job(module, Rule(), record=EVERYTHING))
    assert np.count_nonzero(compiled.decisions.inlined) == 8
    assert set(tmp_path.rglob("*")) == before


def test_the_heuristics_answers_give_the_plain_object_although_the_module_doubles(
    executor, tmp_path
):
    body = " + ".join(f"effect(x + {number})" for number in range(5))
    users = "".join(f"int use{n}(int x) {{ return wide(x) + wide({n}); }}" for n in range(30))
    text = f"int effect(int); inline int wide(int x) {{ return {body}; }} {users}"
    [module] = load(projects.corpus(tmp_path, {"wide.cc": text}, flags=["-O3"])).modules
    plain, answered = executor.submit([Job(module, None), Job(module, Rule())])
    assert len(answered.result().decisions) == 60
    assert answered.result().object == plain.result().object
