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
        url = origin["url"]
    except (metadata.PackageNotFoundError, ValueError, LookupError):
        return None
    subdirectory = origin.get("subdirectory")
    if vcs := origin.get("vcs_info"):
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

    script = os.path.join(os.path.dirname(sys.prefix), "buildbot", "setup.sh")
    is_from_setup = _environment_has(".checkout") and os.path.exists(script)
    return shlex.join([script, extras]) if is_from_setup else None


def _installer_line(source: list[str], python: str | None) -> str:
    """Uses the tool that made this environment. `python` is the version to change to, if any."""
    import shlex
    from importlib.util import find_spec

    arguments, executable = shlex.join(source), shlex.quote(sys.executable)
    if _environment_has("uv-receipt.toml"):
        version = python or f"{sys.version_info.major}.{sys.version_info.minor}"
        return f"uv tool install --python {version} {arguments}"
    if _environment_has("pipx_metadata.json"):
        # Only `reinstall` changes the Python. It takes the source that pipx has recorded.
        change = f"pipx reinstall --python {python} --fetch-missing-python {_PROJECT} && "
        return f"{change if python else ''}pipx install --force {arguments}"

    # An environment that uv made has no pip.
    pip = f"{executable} -m pip" if find_spec("pip") else None
    if not python:
        install = f"{pip} install" if pip else f"uv pip install --python {executable}"
        return f"{install} {arguments}"
    # uv finds that Python, or downloads it.
    uv = f"{executable} -m uv" if pip else "uv"
    steps = [f"{pip} install uv"] if pip else []
    steps += [
        f"{uv} venv --allow-existing --python {python} {_TRAINING_ENVIRONMENT}",
        f"{uv} pip install --python {_TRAINING_ENVIRONMENT} {arguments}",
        f". {_TRAINING_ENVIRONMENT}/bin/activate",
    ]
    return " && ".join(steps)


def _environment_has(name: str) -> bool:
    return os.path.exists(os.path.join(sys.prefix, name))
