"""Fixtures that many tests share: a small real corpus, a builder, a trace and a policy."""

import shutil
import signal

import hypothesis
import pytest

from compiler_opt.build.builder import Builder
from compiler_opt.build.executor import Executor
from compiler_opt.clang.toolchain import ToolPaths, discover
from compiler_opt.corpus.corpus import load
from compiler_opt.policy.directory import PolicyDirectory
from compiler_opt.process.cancellation import CancellationManager
from compiler_opt.testing import commands, policies, projects

hypothesis.settings.register_profile("quick", derandomize=True, deadline=None, max_examples=60)
hypothesis.settings.load_profile("quick")
# A shell starts background jobs with Ctrl-C ignored, which the tested commands would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture
def manager():
    with CancellationManager(timeout=60) as manager:
        yield manager


@pytest.fixture(scope="session")
def toolchain():
    with CancellationManager() as manager:
        return discover(manager, ToolPaths())


@pytest.fixture(scope="session")
def executor(toolchain):
    with CancellationManager() as manager, Executor(manager, toolchain, 2, 60) as executor:
        yield executor


@pytest.fixture(scope="session")
def builder(executor):
    with Builder(executor) as builder:
        yield builder


@pytest.fixture(scope="session")
def corpus_dir(tmp_path_factory):
    """Three C++ modules in which inlining more than the heuristic does saves bytes. Read-only."""
    return projects.corpus(tmp_path_factory.mktemp("project"))


@pytest.fixture(scope="session")
def corpus(corpus_dir):
    return load(corpus_dir)


@pytest.fixture(scope="session")
def trace_file(corpus_dir, tmp_path_factory):
    path = tmp_path_factory.mktemp("trace") / "trace"
    commands.succeed("generate_default_trace", data_path=corpus_dir, output_path=path)
    return path


@pytest.fixture(scope="session")
def policy_dir(tmp_path_factory):
    """A policy that inlines what the heuristic does, and also a callee's only call."""
    folder = tmp_path_factory.mktemp("policy") / "policy"
    PolicyDirectory(folder).write(policies.eager())
    return folder


@pytest.fixture(scope="session")
def exported_dir(policy_dir, tmp_path_factory):
    """The same, with its TFLite model and SavedModel."""
    folder = shutil.copytree(policy_dir, tmp_path_factory.mktemp("exported") / "policy")
    commands.succeed("compiler-opt export", policy_path=folder)
    return folder
