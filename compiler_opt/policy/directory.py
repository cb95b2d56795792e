"""The policy directory. No other module opens its files; docs/policy-files.md lists them."""

from __future__ import annotations

import os

from compiler_opt import extras
from compiler_opt.errors import UserError
from compiler_opt.policy import files, older_files, policy_file
from compiler_opt.policy.exceptions import Exceptions
from compiler_opt.policy.model import columns
from compiler_opt.policy.notes import Notes
from compiler_opt.policy.policy import Policy
from compiler_opt.policy.scope import SIZE_LEVELS, Scope

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Collection, Sequence
    from pathlib import Path
    from typing import Any, TypeVar

    from compiler_opt.policy.integer_network import IntegerNetwork
    from compiler_opt.policy.network import Network
    from compiler_opt.policy.tflite import TfliteModel

    T = TypeVar("T")
    # Writes a network's TFLite model and SavedModel into a folder.
    Export = Callable[[Network, Path], None]
    # A policy as it is stored: its fields, its network, and what writes its TFLite files, if any.
    _Contents = tuple[dict[str, Any], Network | None, Callable[[Path], object]]

POLICY, NETWORK = "policy.json", "network.npz"
TFLITE, OUTPUT_SPEC = "model.tflite", "output_spec.json"
# What the policy for the inside of LTO links is called in both of our files. Its TFLite files are
# in a folder of this name.
LINK = "link"

_NAME_IN_OUTPUT = "saved_policy"
_BUNDLED = os.path.join(os.path.dirname(__file__), "bundled")
_SAVED_MODEL = ("saved_model.pb", "fingerprint.pb", "policy_specs.pbtxt", "variables", "assets")
_EXPORTS = (TFLITE, OUTPUT_SPEC, *_SAVED_MODEL)
_OURS: tuple[str, ...] = (POLICY, NETWORK, *_EXPORTS, *older_files.NAMES)
_REMEDY = "Copy the policy again, or train it again."


class PolicyDirectory:
    """Names a folder, which need not exist. Every write replaces it in one step, and keeps the
    user's other files there."""

    def __init__(self, path: str | os.PathLike[str], outer: PolicyDirectory | None = None) -> None:
        """`outer` is the directory whose `link` this is."""
        self.path = os.fspath(path)
        self._outer = outer

    @classmethod
    def in_output(cls, output: str | os.PathLike[str]) -> PolicyDirectory:
        """Where a command leaves its policy."""
        return cls(os.path.join(output, _NAME_IN_OUTPUT))

    @classmethod
    def bundled(cls) -> PolicyDirectory:
        """The general policy in this package."""
        return cls(_BUNDLED)

    def __fspath__(self) -> str:
        return self.path

    def __str__(self) -> str:
        return self.path

    @property
    def is_bundled(self) -> bool:
        return self.path == _BUNDLED

    @property
    def is_empty(self) -> bool:
        if (home := self._home) is not self:
            return not home._read(lambda fields: LINK in fields)
        return not os.path.exists(self) or not os.listdir(self)

    @property
    def is_tuned(self) -> bool:
        return bool(self._read(policy_file.is_tuned)) or self._has(older_files.EXCEPTIONS)

    @property
    def has_network(self) -> bool:
        named = self._named_model()
        return named == NETWORK if named else self._has(NETWORK)

    @property
    def has_tflite(self) -> bool:
        return self._has(TFLITE)

    @property
    def was_made_for_lto(self) -> bool:
        return self._decides_in_link() is not None

    @property
    def link(self) -> PolicyDirectory:
        """The policy for the inside of LTO links. It may be empty."""
        return PolicyDirectory(self._file(LINK), self)

    def in_link(self) -> PolicyDirectory | None:
        """The policy that decides inside LTO links. None if they are to run as they are."""
        if (decides := self._decides_in_link()) is None:
            return self if self._scope().thinlto_back_ends else None
        return self.link if decides else None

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
        scope = self._scope().replace(
            exclude_files=exceptions.exclude_files,
            exclude_functions=exceptions.exclude_functions,
            with_lto=self.was_made_for_lto,
            is_general=bool(exceptions.languages),
            folder=os.path.abspath(self),
        )
        return exceptions, scope

    def exceptions(self) -> Exceptions:
        stored = self._read(policy_file.exceptions)
        return stored or older_files.exceptions_and_scope(self.path)[0] or Exceptions()

    def notes(self) -> Notes:
        return self._read(policy_file.notes) or Notes()

    def model(self) -> Network | TfliteModel:
        """Our own weights. Only another tool's policy runs in TFLite."""
        return self._network() or self.tflite()

    def integer_network(self) -> IntegerNetwork | None:
        """The model in a form that needs no NumPy. With None, `model` names any fault."""
        from compiler_opt.policy.integer_network import IntegerNetwork

        if not self.has_network or not (weights := files.read(self._home.path, NETWORK)):
            return None
        network = IntegerNetwork.read(self._home._file(NETWORK), weights, self._prefix)
        return network if network and self._is_the_model(network.last_kernel) else None

    def tflite(self) -> TfliteModel:
        """The model as a development-mode clang runs it."""
        model, spec = self._required(TFLITE), self._required(OUTPUT_SPEC)
        extras.require("train", f"the TFLite model in {self}")
        from compiler_opt.policy import tflite

        return tflite.parse(model, spec, self._file(TFLITE), self._file(OUTPUT_SPEC), _REMEDY)

    def has_export_of(self, network: Network) -> bool:
        return self.has_tflite and network.last_kernel in self._required(TFLITE)

    def model_digest(self) -> bytes:
        """Changes whenever the model does, and is much quicker to get than the model."""
        if (self._named_model() or (TFLITE if self.has_tflite else NETWORK)) == NETWORK:
            return files.digest(self._home._required(NETWORK), self._prefix.encode())
        return files.digest(*map(self._required, (TFLITE, OUTPUT_SPEC)))

    def digest_of_exceptions(self) -> bytes:
        stored = files.read(self._home.path, POLICY)
        return files.digest(stored or files.read(self.path, older_files.EXCEPTIONS) or b"")

    def is_covered_by(self, paths: Collection[str]) -> bool:
        """Whether one of these real paths changes whenever the policy's answers do."""

        def covers(*names: str) -> bool:
            return all(os.path.realpath(self._file(name)) in paths for name in names)

        has_model = covers(NETWORK) or (self.has_tflite and covers(TFLITE, OUTPUT_SPEC))
        exceptions = POLICY if self._has(POLICY) else older_files.EXCEPTIONS
        return has_model and (covers(exceptions) or not self.is_tuned)

    def text(self) -> str:
        """This policy as a `policy.json` of its own."""
        from compiler_opt.policy import policy_text

        return policy_text.render(self._contents()[0])

    def write(
        self,
        model: Network | PolicyDirectory,
        scope: Scope | None = None,
        exceptions: Exceptions | None = None,
        notes: Notes | None = None,
        export: Export | None = None,
    ) -> None:
        """Stores a network, or the model of another directory along with its exports.

        Without a `scope` the policy is for any build for size.
        """
        from compiler_opt.policy import policy_text

        network = model._network() if isinstance(model, PolicyDirectory) else model

        def add_tflite(folder: Path) -> None:
            if isinstance(model, PolicyDirectory):
                model._copy_exports(folder)
            elif export:
                export(model, folder)

        scope = scope or Scope(SIZE_LEVELS)
        fields = policy_text.fields(NETWORK if network else TFLITE, scope, exceptions, notes)
        self._store_own((fields, network, add_tflite))

    def write_exceptions(self, exceptions: Exceptions) -> None:
        self.write(self, self._scope(), exceptions)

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
        self._store(self._contents(), self._link_contents(), decides_in_link=False)

    def copy_from(self, source: PolicyDirectory) -> None:
        """Takes all but what `source` says about LTO links."""
        self._store_own(source._contents())

    def write_for_lto(self, before_link: PolicyDirectory, in_link: PolicyDirectory | None) -> None:
        """Without `in_link`, links run as they are."""
        inner = in_link._contents() if in_link else None
        self._store(before_link._contents(), inner, decides_in_link=bool(in_link))

    @property
    def _home(self) -> PolicyDirectory:
        """The directory with this policy's two files. In version 0.2, a link had its own."""
        return self._outer if self._outer and self._outer._has(POLICY) else self

    @property
    def _prefix(self) -> str:
        """That of its arrays among the weights."""
        return "" if self._home is self else f"{LINK}."

    def _read(self, convert: Callable[[dict[str, Any]], T]) -> T | None:
        """None if there is no `policy.json`."""
        home = self._home
        if (content := files.read(home.path, POLICY)) is None:
            return None

        def own(fields: dict[str, Any]) -> T:
            return convert(fields if home is self else fields[LINK])

        return files.parse_json(content, home._file(POLICY), policy_file.VERSION, own)

    def _scope(self) -> Scope:
        return self._read(policy_file.scope) or older_files.exceptions_and_scope(self.path)[1]

    def _decides_in_link(self) -> bool | None:
        """None if the policy was never measured in an LTO build."""
        if (stored := older_files.decides_in_link(self.path)) is not None:
            return stored
        return self._read(lambda own: files.flag(own["in_link"]) if "in_link" in own else None)

    def _named_model(self) -> str | None:
        def name(fields: dict[str, Any]) -> str:
            if fields["model"] not in (NETWORK, TFLITE):
                raise ValueError(f'"model" must be {NETWORK} or {TFLITE}')
            return fields["model"]

        return self._read(name)

    def _network(self) -> Network | None:
        if not self.has_network:
            return None
        from compiler_opt.policy.network import Network

        self._home._required(NETWORK)
        network = Network.read(self._home._file(NETWORK), _REMEDY, self._prefix)
        return network if self._is_the_model(network.last_kernel) else None

    def _is_the_model(self, last_kernel: bytes) -> bool:
        """In version 0.2 the TFLite model decided, and a user may have replaced it."""
        if self._named_model() or not self.has_tflite:
            return True
        return last_kernel in self._required(TFLITE)

    def _contents(self) -> _Contents:
        from compiler_opt.policy import policy_text

        network, others = self._network(), ("version", "in_link", LINK)
        fields = self._read(lambda own: {k: v for k, v in own.items() if k not in others})
        if not fields:
            exceptions, scope = older_files.exceptions_and_scope(self.path)
            fields = policy_text.fields(NETWORK if network else TFLITE, scope, exceptions)
        return fields, network, self._copy_exports

    def _link_contents(self) -> _Contents | None:
        return self.link._contents() if self.was_made_for_lto and not self.link.is_empty else None

    def _store_own(self, own: _Contents) -> None:
        if outer := self._outer:
            outer._store(outer._contents(), own, outer._decides_in_link())
        else:
            self._store(own, self._link_contents(), self._decides_in_link())

    def _store(self, own: _Contents, inner: _Contents | None, decides_in_link: bool | None) -> None:
        from pathlib import Path

        from compiler_opt.policy import policy_text
        from compiler_opt.policy.network import to_file
        from compiler_opt.process import atomic

        fields, network, add_tflite = own
        networks, ours = {"": network}, _OURS
        if decides_in_link is not None:
            fields, ours = {"in_link": decides_in_link, **fields}, (*ours, LINK)
        with atomic.new_directory(Path(self)) as folder:
            add_tflite(folder)
            if inner:
                link_fields, networks[f"{LINK}."], add_tflite = inner
                fields = {**fields, LINK: link_fields}
                add_tflite(folder / LINK)
            if stored := {prefix: each for prefix, each in networks.items() if each}:
                (folder / NETWORK).write_bytes(to_file(stored))
            (folder / POLICY).write_text(policy_text.render(fields))
            if not self.is_empty:
                self._copy(folder, lambda name: name not in ours, keep_links=True)

    def _copy_exports(self, folder: Path) -> None:
        if not self.has_network:
            self._required(TFLITE)
        if any(map(self._has, _EXPORTS)):
            self._copy(folder, _EXPORTS.__contains__)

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

    def _required(self, name: str) -> bytes:
        if (content := files.read(self.path, name)) is not None:
            return content
        if any(map(self._has, (POLICY, TFLITE, NETWORK))):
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
