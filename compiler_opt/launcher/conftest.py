"""A small project with a policy in it, and the installed launcher."""

import os
import shutil
import subprocess
import sysconfig
import tempfile

import numpy as np
import pytest

from compiler_opt.clang.channel import Channel
from compiler_opt.policy import sites
from compiler_opt.policy.directory import PolicyDirectory
from compiler_opt.policy.exceptions import Exceptions
from compiler_opt.testing import projects


class Project:
    """Runs shell commands, in which `$L` is the launcher with the project's policy."""

    def __init__(self, folder):
        self.folder = folder
        self.policy = folder / "saved_policy"

    def run(self, script):
        finished = subprocess.run(
            ["bash", "-ec", script], cwd=self.folder, capture_output=True, text=True, timeout=120
        )
        assert "Traceback" not in finished.stderr, finished.stderr
        return finished

    def succeed(self, script):
        finished = self.run(script)
        assert finished.returncode == 0, finished.stdout + finished.stderr
        return finished

    def fail(self, script):
        finished = self.run(script)
        assert finished.returncode == 1 and "compiler-opt-cc: error: " in finished.stderr
        return finished.stderr

    def compile(self, compiler, flags="", source="m1.cc"):
        """The object's bytes."""
        self.succeed(f"{compiler} -Oz {flags} -c {source} -o out.o")
        return self.read("out.o")

    def read(self, name):
        return (self.folder / name).read_bytes()

    def script(self, name, body):
        (self.folder / name).write_text(f"#!/bin/sh\n{body}\n")
        (self.folder / name).chmod(0o755)

    def tune(self, **fields):
        PolicyDirectory(self.policy).write_exceptions(Exceptions(**fields))

    def keep_calls(self, source, **fields):
        """Tunes the policy so that it inlines no call that clang first asks about in `source`."""
        with tempfile.TemporaryDirectory() as folder, Channel(folder, False) as line:
            command = ["clang", "-Oz", "-S", "-emit-llvm", source, "-o", "/dev/null", *line.flags]
            with subprocess.Popen(command, cwd=self.folder, pass_fds=line.clang_ends):
                line.serve(lambda _: lambda _: False)
        features = np.frombuffer(b"".join(line.observations), np.int64).reshape(-1, len(line.names))
        keys = sites.keys(line.names, features)[:, sites.KeyLevel.CALLEE].tolist()
        self.tune(sites=dict.fromkeys(keys, False), **fields)


@pytest.fixture
def project(policy_dir, toolchain, tmp_path, tmp_path_factory, monkeypatch):
    made = Project(projects.write_build(tmp_path / "project", projects.sources()))
    shutil.copytree(policy_dir, made.policy)
    for folder in ("bin", "tmp"):
        (tmp_path / folder).mkdir()
    for name in ("clang", "clang++"):
        (tmp_path / "bin" / name).symlink_to(toolchain.clang)
    for name in [name for name in os.environ if name.startswith("CCACHE_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("PATH", f"{tmp_path}/bin:{sysconfig.get_path('scripts')}", prepend=":")
    monkeypatch.setenv("L", f"compiler-opt-cc --policy_path={made.policy}")
    monkeypatch.setenv("TMPDIR", str(tmp_path / "tmp"))
    monkeypatch.setenv("CCACHE_DIR", str(tmp_path / "ccache"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.getbasetemp() / "cache"))
    return made
