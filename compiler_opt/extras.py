"""The optional parts of the install, and the line that adds a missing one.

The launcher imports this module, so each function imports what it needs itself.
"""

from __future__ import annotations

import os
import sys

from compiler_opt.errors import UserError

_PROJECT = "compiler-opt"
# For each extra of pyproject.toml: what a user knows it by, and the modules that it provides.
_EXTRAS = {
    "train": (
        "TensorFlow, tf-agents and tflite-runtime",
        ("tensorflow", "tf_agents", "tflite_runtime", "matplotlib"),
    ),
    "cluster": ("Dask and its distributed scheduler", ("dask", "distributed")),
}
# TensorFlow 2.15, the last that tf-agents works with, has no build for a newer Python.
_NEWEST_TRAINING_PYTHON = (3, 11)
_TRAINING_ENVIRONMENT = "~/.venvs/compiler-opt-train"


def has(extra: str) -> bool:
    """Imports none of the extra's modules."""
    from importlib.util import find_spec

    _, modules = _EXTRAS[extra]
    return all(map(find_spec, modules))


def require(extra: str, purpose: str) -> None:
    """`purpose` is the subject of the error's sentence, such as "train_locally"."""
    if has(extra):
        return
    packages, _ = _EXTRAS[extra]
    python = None
    if extra == "train" and sys.version_info[:2] > _NEWEST_TRAINING_PYTHON:
        python = ".".join(map(str, _NEWEST_TRAINING_PYTHON))
        packages += f", which need Python {python} or older"
    # Some installers remove what the line does not name.
    wanted = ",".join(name for name in _EXTRAS if name == extra or has(name))
    source = _source(wanted)
    where = "" if source else f"this, in a checkout of {_PROJECT}"
    line = _setup_line(wanted) or _installer_line(source or [f".[{wanted}]"], python)
    advice = f"Install them with {where}".rstrip()
    raise UserError(f"{purpose} needs {packages}. {advice}:\n  {line}")


def _source(extras: str) -> list[str] | None:
    """An installer's arguments for what this copy was installed from, if that is still there.

    The project is not on PyPI, so its bare name could fetch a stranger's package.
    """
    import json
    from importlib import metadata
    from urllib.parse import unquote, urlsplit

    try:
        origin = json.loads(metadata.distribution(_PROJECT).read_text("direct_url.json") or "")
        url = origin["url"].replace(" ", "%20")
    except (metadata.PackageNotFoundError, ValueError, LookupError):
        return None
    subdirectory = origin.get("subdirectory")
    if vcs := origin.get("vcs_info"):
        # Older versions of pip refuse a URL that names no host.
        url = url.replace("file:///", "file://localhost/")
        url = f"{vcs['vcs']}+{url}@{vcs['commit_id']}"
    elif url.startswith("file:"):
        path = unquote(urlsplit(url).path)
        if not os.path.exists(path):
            return None
        if not subdirectory:
            editable = ["--editable"] if origin.get("dir_info", {}).get("editable") else []
            return [*editable, f"{path}[{extras}]"]
    fragment = f"#subdirectory={subdirectory}" if subdirectory else ""
    return [f"{_PROJECT}[{extras}] @ {url}{fragment}"]


def _setup_line(extras: str) -> str | None:
    """For the environment that buildbot/setup.sh made, which also changes its Python if need be."""
    import shlex

    checkout, name = os.path.split(os.path.realpath(sys.prefix))
    script = os.path.join(checkout, "buildbot", "setup.sh")
    is_from_setup = name == ".venv" and _environment_has(".checkout") and os.path.exists(script)
    return shlex.join([script, extras]) if is_from_setup else None


def _installer_line(source: list[str], python: str | None) -> str:
    """Uses the tool that made this environment. `python` is the version to change to, if any."""
    import shlex
    from importlib.util import find_spec

    arguments, executable = shlex.join(source), shlex.quote(sys.executable)
    if _environment_has("uv-receipt.toml"):
        interpreter = python or shlex.quote(os.path.realpath(sys.executable))
        return f"uv tool install --python {interpreter} {arguments}"
    # `uv` is a command that runs uv, once `steps` are done.
    if _environment_has("pipx_metadata.json"):
        install, uv, steps = "pipx install --force", "pipx run uv", []
    elif find_spec("pip"):
        install, uv = f"{executable} -m pip install", f"{executable} -m uv"
        steps = [f"{install} uv"]
    else:
        install, uv, steps = f"uv pip install --python {executable}", "uv", []
    if not python:
        return f"{install} {arguments}"
    # uv finds that Python, or downloads it.
    steps += [
        f"{uv} venv --allow-existing --python {python} {_TRAINING_ENVIRONMENT}",
        f"{uv} pip install --python {_TRAINING_ENVIRONMENT} {arguments}",
        f". {_TRAINING_ENVIRONMENT}/bin/activate",
    ]
    return " && ".join(steps)


def _environment_has(name: str) -> bool:
    return os.path.exists(os.path.join(sys.prefix, name))
