"""The wheel, away from the checkout."""

import configparser
import subprocess
import sys
import zipfile
from pathlib import Path

from hatchling.builders.wheel import WheelBuilder

CHECKOUT = Path(__file__).parents[1]


def test_every_command_starts_from_the_wheel_with_its_data_files(tmp_path):
    [wheel] = WheelBuilder(str(CHECKOUT)).build(directory=str(tmp_path), versions=["standard"])
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(tmp_path / "site")
        names = archive.namelist()
    assert not [name for name in names if name.endswith("_test.py") or "/testing/" in name]
    assert not [name for name in names if "benchmark" in name]
    assert {".cmake", ".gin", ".jinja", ".sh"} <= {Path(name).suffix for name in names}

    def run(target, *arguments):
        module, function = target.split(":")
        script = (
            f"import sys; sys.path.insert(0, 'site'); import {module} as m; "
            f"assert {str(tmp_path)!r} in m.__file__; m.{function}()"
        )
        command = [sys.executable, "-c", script, *arguments]
        return subprocess.run(
            command, cwd=tmp_path, capture_output=True, text=True, check=True
        ).stdout

    entry_points = configparser.ConfigParser()
    entry_points.read(tmp_path.glob("site/*.dist-info/entry_points.txt"))
    scripts = entry_points["console_scripts"]
    for name, target in scripts.items():
        assert f"usage: {name}" in run(target, "--help")
    gin = "--gin_files=compiler_opt/rl/inlining/gin_configs/ppo_nn_agent.gin"
    assert "channel" in run(scripts["compiler-opt"], "doctor", gin)
