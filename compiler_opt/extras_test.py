"""The line for a missing extra, from real environments that differ in how they were installed."""

import json
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from compiler_opt import extras
from compiler_opt.testing import light_install

_ASK = """import sys
sys.path.append(sys.argv[1])
from compiler_opt import errors, extras
try:
    extras.require(sys.argv[2], "this")
except errors.UserError as error:
    print(error)"""
_GIT = {"url": "ssh://git@host/a b.git", "vcs_info": {"vcs": "git", "commit_id": "1a2b"}}


class Environment:
    """A virtual environment, with the records that an installer leaves of this project."""

    def __init__(self, folder, python=sys.executable, origin=None, files=()):
        self.python = folder / "bin/python"
        subprocess.run([python, "-m", "venv", "--without-pip", folder], check=True)
        [self._site] = folder.glob("lib/python*/site-packages")
        record = self._site / "compiler_opt-1.dist-info"
        record.mkdir()
        (record / "METADATA").write_text("Name: compiler-opt\nVersion: 1\n")
        if origin:
            (record / "direct_url.json").write_text(json.dumps(origin))
        for name in files:
            ((self._site if name.endswith(".py") else folder) / name).touch()

    def message(self, extra):
        command = [self.python, "-I", "-c", _ASK, light_install.CHECKOUT, extra]
        return subprocess.check_output(command, text=True)

    def line(self, extra):
        _, line = self.message(extra).splitlines()
        return shlex.split(line)


def test_the_full_install_has_both_extras_and_imports_neither():
    assert extras.has("train") and extras.has("cluster")
    script = "import sys; from compiler_opt import extras; extras.require('train', ''); "
    script += "extras.require('cluster', ''); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"tensorflow", "dask", "numpy", "importlib.metadata"}.intersection(loaded)


def test_the_line_names_what_the_project_was_installed_from(tmp_path):
    source = tmp_path / "my source"
    source.mkdir()
    for origin, expected in [
        ({"url": source.as_uri(), "archive_info": {}}, [f"{source}[train]"]),
        (
            {"url": source.as_uri(), "dir_info": {"editable": True}},
            ["--editable", f"{source}[train]"],
        ),
        (_GIT, ["compiler-opt[train] @ git+ssh://git@host/a%20b.git@1a2b"]),
        (
            {"url": "https://host/all.zip", "archive_info": {}, "subdirectory": "tool"},
            ["compiler-opt[train] @ https://host/all.zip#subdirectory=tool"],
        ),
    ]:
        folder = tmp_path / f"env{len(list(tmp_path.iterdir()))}"
        made = Environment(folder, origin=origin, files=["pip.py"])
        assert made.line("train") == [str(made.python), "-m", "pip", "install", *expected]
    assert made.message("train").startswith(
        "this needs TensorFlow, tf-agents and tflite-runtime. Install them with:\n"
    )


@pytest.mark.parametrize("origin", [None, {"url": "file:///gone.whl", "archive_info": {}}])
def test_without_its_source_the_line_is_for_a_checkout_and_never_the_bare_name(tmp_path, origin):
    made = Environment(tmp_path, origin=origin)
    assert "in a checkout" in made.message("cluster") and made.line("cluster")[-1] == ".[cluster]"


@pytest.mark.parametrize(
    ("files", "start"),
    [
        ([], "uv pip install --python"),
        (["pip.py", "pipx_metadata.json"], "pipx install --force"),
        (["uv-receipt.toml"], "uv tool install --python"),
    ],
)
def test_the_line_is_for_the_installer_and_keeps_the_other_extra(tmp_path, files, start):
    made = Environment(tmp_path, origin=_GIT, files=[*files, "dask.py", "distributed.py"])
    assert shlex.join(made.line("train")).startswith(start)
    assert made.line("train")[-1].startswith("compiler-opt[train,cluster] @ ")
    assert not made.message("cluster")


def test_the_environment_of_the_set_up_script_gets_that_script(tmp_path):
    (tmp_path / "buildbot").symlink_to(light_install.CHECKOUT / "buildbot")
    made = Environment(tmp_path / ".venv", origin=_GIT, files=[".checkout"])
    assert made.line("train") == [str(tmp_path / "buildbot/setup.sh"), "train"]


@pytest.mark.light
@pytest.mark.parametrize("files", [[], ["pip.py"], ["pipx_metadata.json"], ["uv-receipt.toml"]])
def test_a_python_that_is_too_new_for_training_is_replaced(tmp_path, files):
    made = Environment(tmp_path, light_install.scripts() / "python", _GIT, files)
    message = made.message("train")
    assert "need Python 3.11 or older" in message and "--python 3.11 " in message
    # Else the commands of the old environment would still come first on PATH.
    assert files == ["uv-receipt.toml"] or Path(made.line("train")[-1]).name == "activate"
    assert "--python 3.11 " not in made.message("cluster")
