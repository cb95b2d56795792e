"""What version 0.2 stored for a small program, in `released_data.tar.xz`.

To make the archive again, install commit 77197da in an environment of its own, and run

    python -m compiler_opt.testing.released_data THAT_ENVIRONMENT/bin

| In the archive   | Made by                                                     |
|------------------|-------------------------------------------------------------|
| `plain/`, `lto/` | this module: the sources, and `compile_commands.json`       |
| `shrink/`        | `shrink` on `plain/`. Its corpus has a `links.json`.        |
| `shrink_lto/`    | `shrink` on `lto/`                                          |
| `trace`, `vocab/`| `generate_default_trace` and `generate_vocab`               |
| `ppo/`, `es/`    | two rounds of `train_locally`, and one step of `es_trainer` |
| `programs/`      | the launcher, with each of those four policies              |
"""

import json
import os
import socket
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from compiler_opt.clang import tools
from compiler_opt.testing import projects

ARCHIVE = Path(__file__).with_suffix(".tar.xz")
# Each output folder with a policy, and the build that the policy is for.
POLICIES = {"ppo": "plain", "es": "plain", "shrink": "plain", "shrink_lto": "lto"}

# Without headers or libraries, the data holds no system path, and suits any host.
_FLAGS = ["--target=x86_64-linux-gnu", "-nostdinc", "-ffile-compilation-dir=.", *projects.FLAGS]
_LTO_FLAGS = {"plain": [], "lto": ["-flto=thin"]}
_LINK_FLAGS = ["-fuse-ld=lld", "--sysroot=.", "-nostdlib", "-static", "-Wl,-e,main,--gc-sections"]
_SOURCE_NAMES = ("m1.cc", "wrap.cc", "main.cc")


def unpack(folder):
    """Leaves the data as if it had been made in `folder`, with this machine's clang."""
    subprocess.run(["tar", "-xf", ARCHIVE, "--no-same-owner", "-C", folder], check=True)
    _replace_in_text(folder, {marker: path for path, marker in _markers(folder).items()})
    return folder


def link_command(kind):
    objects = [f"{name}.o" for name in _SOURCE_NAMES]
    return [str(_clang()), *_FLAGS, *_LTO_FLAGS[kind], *_LINK_FLAGS, *objects, "-o", "program"]


def build(folder, launcher=(), env=None):
    """Builds `plain/` or `lto/`, and returns the program."""
    entries = json.loads((folder / "compile_commands.json").read_text())
    for command in [*(entry["arguments"] for entry in entries), link_command(folder.name)]:
        finished = subprocess.run(
            [*launcher, *command], cwd=folder, env=env, capture_output=True, text=True
        )
        assert finished.returncode == 0 and not finished.stderr, finished.stderr
    return folder / "program"


def _clang():
    return tools.find("clang").resolve()


def _markers(folder):
    """The paths that differ between machines, and what stands for each in the archive."""
    return {str(folder): "@DATA@", str(_clang().parents[1]): "@LLVM@"}


def _replace_in_text(folder, replacements):
    for path in folder.rglob("*"):
        if path.suffix in (".json", ".cmd", ".html", ".cmake"):
            text = path.read_text()
            for old, new in replacements.items():
                text = text.replace(old, new)
            path.write_text(text)


def _sources():
    """Only an LTO link sees that `wrap` has just two calls. Inlining both removes it."""
    names = [f"{kind}_1_{number}" for kind in ("use", "share") for number in range(8)]
    wrap = """int effect(int);
int wrap(int mode, int x) { return effect(x + mode) + effect(mode); }
"""
    uses = " + ".join(f"{name}(one)" for name in names)
    main = f"""{" ".join(f"int {name}(int);" for name in names)}
int wrap(int, int);
volatile int one = 1;
__attribute__((noinline)) int effect(int x) {{ return x * x + one; }}
int main() {{ return {uses} + wrap(1, one) + wrap(2, one); }}
"""
    return dict(zip(_SOURCE_NAMES, (projects.source(1), wrap, main), strict=True))


def _run_release(scripts, folder):
    def run(line, *arguments):
        script, *words = line.split()
        subprocess.run([scripts / script, *words, *arguments], cwd=folder, check=True)

    bindings = ["NetworkSettings.layers=(24,12)", "CloningSettings.steps=150"]
    bindings += ["TrainingSettings.rounds=2", "EvolutionSettings.steps=1"]
    small = [f"--gin_bindings={binding}" for binding in bindings]
    # The smaller network leaves the gain to the exceptions. With LTO, both have a part in it.
    for output, kind, layers in (("shrink", "plain", "(6,4)"), ("shrink_lto", "lto", "(24,12)")):
        flags = [*_FLAGS, *_LTO_FLAGS[kind]]
        build(projects.write_build(folder / kind, _sources(), flags, _clang()))
        link = f"--link_command={' '.join(link_command(kind))}"
        size = f"--gin_bindings=NetworkSettings.layers={layers}"
        run(f"compiler-opt shrink --input={kind} --output_dir={output}", link, *small, size)
    for policy in ("shrink/saved_policy", "shrink_lto/saved_policy/link"):
        assert json.loads((folder / policy / "exceptions.json").read_text())["inline"], policy
    run("generate_default_trace --data_path=shrink/corpus --output_path=trace")
    run("generate_vocab --input=trace --output_dir=vocab")
    run("train_locally --data_path=shrink/corpus --root_dir=ppo", *small)
    warm_start = "--pretrained_policy_path=ppo/saved_policy"
    run("es_trainer --train_corpora=shrink/corpus --output_path=es", warm_start, *small)
    (folder / "programs").mkdir()
    for output, kind in POLICIES.items():
        launcher = [scripts / "compiler-opt-cc", f"--policy_path={folder / output}/saved_policy"]
        build(folder / kind, launcher).rename(folder / "programs" / output)


def _pack(folder, scripts):
    _replace_in_text(folder, {**_markers(folder), f"{scripts}/": ""})
    private = [*_markers(folder), str(scripts.parent), f"{Path.home()}/"]
    with tarfile.open(ARCHIVE, "w:xz") as archive:
        for path in sorted(filter(Path.is_file, folder.rglob("*"))):
            if path.parent.name in _LTO_FLAGS and path.suffix not in (".cc", ".json"):
                continue
            assert not [text for text in private if text.encode() in path.read_bytes()], path
            # TensorBoard names its files after the host.
            name = str(path.relative_to(folder)).replace(f".{socket.gethostname()}.", ".host.")
            member = tarfile.TarInfo(name)
            member.size = path.stat().st_size
            with path.open("rb") as content:
                archive.addfile(member, content)


def main():
    scripts = Path(sys.argv[1]).absolute()
    # The release must not import this checkout.
    os.environ.pop("PYTHONPATH", None)
    with tempfile.TemporaryDirectory() as name:
        _run_release(scripts, Path(name))
        _pack(Path(name), scripts)


if __name__ == "__main__":
    main()
