"""The policy directory. No other module reads or writes its files; docs/training.md lists them."""

from __future__ import annotations

import os

from compiler_opt import extras
from compiler_opt.errors import UserError
from compiler_opt.policy import answers, files
from compiler_opt.policy.exceptions import Exceptions
from compiler_opt.policy.model import columns
from compiler_opt.policy.policy import Policy
from compiler_opt.policy.scope import SIZE_LEVELS, Scope

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Collection, Sequence
    from pathlib import Path
    from typing import Any

    from compiler_opt.policy.network import Network
    from compiler_opt.policy.tflite import TfliteModel

    # Writes a network's TFLite model and SavedModel into a folder.
    Export = Callable[[Network, Path], None]

MANIFEST = "manifest.json"
NETWORK = "network.npz"
TFLITE, OUTPUT_SPEC = "model.tflite", "output_spec.json"
EXCEPTIONS = "exceptions.json"
ANSWERS = "answers.bin"
LTO, LINK = "lto.json", "link"

_NAME_IN_OUTPUT = "saved_policy"
_VERSION = 1
_SAVED_MODEL = ("saved_model.pb", "fingerprint.pb", "policy_specs.pbtxt", "variables", "assets")
_EXPORTS = (TFLITE, OUTPUT_SPEC, *_SAVED_MODEL)
_MODEL = (NETWORK, *_EXPORTS)
_POLICY = (*_MODEL, MANIFEST, EXCEPTIONS, ANSWERS)
_REMEDY = "Copy the policy again, or train it again."


class PolicyDirectory:
    """Names a folder, which need not exist. Every write replaces it in one step, and keeps the
    user's other files there."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = os.fspath(path)

    @classmethod
    def in_output(cls, output: str | os.PathLike[str]) -> PolicyDirectory:
        """Where a command leaves its policy."""
        return cls(os.path.join(output, _NAME_IN_OUTPUT))

    def __fspath__(self) -> str:
        return self.path

    def __str__(self) -> str:
        return self.path

    @property
    def is_empty(self) -> bool:
        return not os.path.exists(self) or not os.listdir(self)

    @property
    def is_tuned(self) -> bool:
        return self._has(EXCEPTIONS)

    @property
    def has_network(self) -> bool:
        return self._has(NETWORK)

    @property
    def has_manifest(self) -> bool:
        return self._has(MANIFEST)

    @property
    def has_tflite(self) -> bool:
        return self._has(TFLITE)

    @property
    def was_made_for_lto(self) -> bool:
        return self._has(LTO)

    @property
    def link(self) -> PolicyDirectory:
        """Where the policy for the inside of LTO links is, if there is one."""
        return PolicyDirectory(self._file(LINK))

    def in_link(self) -> PolicyDirectory | None:
        """The policy that decides inside LTO links. None if they are to run as they are."""

        def decides(fields: dict[str, object]) -> bool:
            if not isinstance(fields["in_link"], bool):
                raise ValueError('"in_link" must be true or false')
            return fields["in_link"]

        if (content := files.read(self.path, LTO)) is None:
            return self if self._manifest()[1].thinlto_back_ends else None
        return self.link if files.parse_json(content, self._file(LTO), _VERSION, decides) else None

    def load(self, features: Sequence[str]) -> Policy:
        """Refuses a policy that needs more than `features`."""
        model = self.model()
        try:
            columns(model.inputs, features)
        except UserError as error:
            raise UserError(f"{self}: {error}") from None
        return Policy(model, *self.exceptions_and_scope())

    def exceptions_and_scope(self) -> tuple[Exceptions, Scope]:
        exceptions = self.exceptions()
        scope = self._manifest()[1].replace(
            exclude_files=exceptions.exclude_files,
            exclude_functions=exceptions.exclude_functions,
            with_lto=self.was_made_for_lto,
            folder=os.path.abspath(self),
        )
        return exceptions, scope

    def exceptions(self) -> Exceptions:
        content = files.read(self.path, EXCEPTIONS)
        return (
            Exceptions() if content is None else Exceptions.parse(content, self._file(EXCEPTIONS))
        )

    def model(self) -> Network | TfliteModel:
        """Our own weights. Only another tool's policy runs in TFLite."""
        named = self._manifest()[0]
        if named == NETWORK or (not named and self.has_network):
            from compiler_opt.policy.network import Network

            self._required(NETWORK)
            network = Network.read(self._file(NETWORK), _REMEDY)
            # Before there was a manifest the TFLite model decided, and a user may have replaced it.
            if named or not self.has_tflite or self.has_export_of(network):
                return network
        return self.tflite()

    def tflite(self) -> TfliteModel:
        """The model as a development-mode clang runs it."""
        model, spec = self._required(TFLITE), self._required(OUTPUT_SPEC)
        extras.require("train", f"the TFLite model in {self}")
        from compiler_opt.policy import tflite

        return tflite.parse(model, spec, self._file(TFLITE), self._file(OUTPUT_SPEC), _REMEDY)

    def has_export_of(self, network: Network) -> bool:
        return self.has_tflite and network.is_exported_in(self._required(TFLITE))

    def model_digest(self) -> bytes:
        """Changes whenever the model does, and is much quicker to get than the model."""
        named = self._manifest()[0] or (TFLITE if self.has_tflite else NETWORK)
        names = (NETWORK,) if named == NETWORK else (TFLITE, OUTPUT_SPEC)
        return files.digest(*map(self._required, names))

    def digest_of_exceptions(self) -> bytes:
        return files.digest(files.read(self.path, EXCEPTIONS) or b"")

    def cached_answers(self, model_digest: bytes, names: Sequence[str]) -> answers.LookUp:
        return answers.parse(files.read(self.path, ANSWERS) or b"", model_digest, names)

    def is_covered_by(self, paths: Collection[str]) -> bool:
        """Whether one of these real paths changes whenever the policy's answers do."""

        def covers(*names: str) -> bool:
            return all(os.path.realpath(self._file(name)) in paths for name in names)

        has_model = covers(NETWORK) or (self.has_tflite and covers(TFLITE, OUTPUT_SPEC))
        return has_model and (covers(EXCEPTIONS) or not self.is_tuned)

    def write(
        self,
        model: Network | PolicyDirectory,
        scope: Scope | None = None,
        exceptions: Exceptions | None = None,
        known: answers.Known | None = None,
        export: Export | None = None,
    ) -> None:
        """Stores a network, or the model of another directory along with its exports.

        Without a `scope` the policy is for any build for size. `known` are the model's answers at
        the call sites of a build, which spare the launcher loading it.
        """
        from compiler_opt.policy.network import Network

        made_for = scope or Scope(SIZE_LEVELS)
        loaded = model.model() if isinstance(model, PolicyDirectory) else model
        manifest = {
            "model": NETWORK if isinstance(loaded, Network) else TFLITE,
            **{
                n: getattr(made_for, n) for n in ("clang", "targets", "levels", "thinlto_back_ends")
            },
        }

        def fill(folder: Path) -> None:
            if isinstance(model, PolicyDirectory):
                model._copy(folder, lambda name: name in _MODEL)
            else:
                (folder / NETWORK).write_bytes(model.to_bytes())
                if export:
                    export(model, folder)
            (folder / MANIFEST).write_text(files.render_json(_VERSION, manifest))
            if exceptions:
                (folder / EXCEPTIONS).write_text(exceptions.to_json())
            if known:
                digest = PolicyDirectory(folder).model_digest()
                (folder / ANSWERS).write_bytes(answers.render(known, loaded.inputs, digest))

        self._replace(_POLICY, fill)

    def write_exceptions(self, exceptions: Exceptions) -> None:
        self._replace([EXCEPTIONS], lambda to: (to / EXCEPTIONS).write_text(exceptions.to_json()))

    def add_exports(self, network: Network, export: Export) -> None:
        """`network` is this directory's own. The folder stays, since the user may be inside it."""
        import tempfile
        from pathlib import Path

        from compiler_opt.process import atomic

        with tempfile.TemporaryDirectory() as scratch:
            export(network, Path(scratch))
            # The TFLite model comes last, so that it is there only once all the rest is.
            for path in sorted(Path(scratch).rglob("*"), key=lambda path: path.name == TFLITE):
                if path.is_file():
                    atomic.write(Path(self) / path.relative_to(scratch), path.read_bytes())

    def leave_links_alone(self) -> None:
        """A policy for the inside of links stays stored, for a later run to go on from."""
        self._replace([LTO], lambda folder: (folder / LTO).write_text(_lto_json(False)))

    def copy_from(self, source: PolicyDirectory) -> None:
        """Takes all but what `source` says about LTO links."""
        self._replace(_POLICY, lambda folder: source._copy(folder, _POLICY.__contains__))

    def write_for_lto(self, before_link: PolicyDirectory, in_link: PolicyDirectory | None) -> None:
        """Without `in_link`, links run as they are."""

        def fill(folder: Path) -> None:
            before_link._copy(folder, _POLICY.__contains__)
            if in_link:
                in_link._copy(folder / LINK, _POLICY.__contains__)
            (folder / LTO).write_text(_lto_json(bool(in_link)))

        self._replace((*_POLICY, LTO, LINK), fill)

    def _replace(self, replaced: Collection[str], fill: Callable[[Path], object]) -> None:
        from pathlib import Path

        from compiler_opt.process import atomic

        with atomic.new_directory(Path(self)) as folder:
            fill(folder)
            if not self.is_empty:
                self._copy(folder, lambda name: name not in replaced, keep_links=True)

    def _copy(
        self, folder: Path, is_wanted: Callable[[str], bool], keep_links: bool = False
    ) -> None:
        import shutil

        def unwanted(parent: str, names: list[str]) -> list[str]:
            return [name for name in names if parent == self.path and not is_wanted(name)]

        shutil.copytree(self.path, folder, keep_links, unwanted, dirs_exist_ok=True)
        for each in (folder, *folder.rglob("*")):
            if not each.is_symlink():
                each.chmod(each.stat().st_mode | 0o200)  # The source may be read-only.

    def _manifest(self) -> tuple[str, Scope]:
        """The model's file, or "" if there is no manifest, and what the policy was made for."""

        def convert(stored: dict[str, Any]) -> tuple[str, Scope]:
            if stored["model"] not in (NETWORK, TFLITE):
                raise ValueError(f'"model" must be {NETWORK} or {TFLITE}')
            levels, targets = (files.strings(stored[name]) for name in ("levels", "targets"))
            scope = Scope(levels, targets, str(stored["clang"]), bool(stored["thinlto_back_ends"]))
            return stored["model"], scope

        if (content := files.read(self.path, MANIFEST)) is not None:
            return files.parse_json(content, self._file(MANIFEST), _VERSION, convert)
        # Version 1 of exceptions.json may name a level. A policy that names none is for size.
        stored = files.read(self.path, EXCEPTIONS) or b""
        level = stored.partition(b'"level"')[2].split(b'"', 2)[1:2]
        return "", Scope(list(map(os.fsdecode, level)) or SIZE_LEVELS)

    def _required(self, name: str) -> bytes:
        if (content := files.read(self.path, name)) is not None:
            return content
        if any(map(self._has, (MANIFEST, TFLITE, NETWORK))):
            raise UserError(f"{self} lacks its {name}. {_REMEDY}")
        inner = PolicyDirectory.in_output(self)
        hint = f"Did you mean {inner}?" if os.path.isdir(inner) else f"Give a {_NAME_IN_OUTPUT}."
        raise UserError(
            f"{self} is not a policy directory: it has no {NETWORK} or {TFLITE}. {hint}"
        )

    def _has(self, name: str) -> bool:
        return os.path.exists(self._file(name))

    def _file(self, name: str) -> str:
        return os.path.join(self.path, name)


def _lto_json(in_link: bool) -> str:
    return files.render_json(_VERSION, {"in_link": in_link})
