"""A model says, from a call site's features alone, whether to inline it."""

from _collections_abc import Sequence

from compiler_opt.clang.channel import DEFAULT, Advisor
from compiler_opt.errors import UserError

# Importing `typing` would cost the launcher 7 ms on every compile.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Protocol
else:
    Protocol = object


class Model(Protocol):
    @property
    def inputs(self) -> Sequence[str]:
        """The features that it reads."""

    def advisor(self, names: list[str]) -> Advisor:
        """Binds the model to observations whose features are `names`."""


class Heuristic:
    """Clang's own decisions."""

    inputs = (DEFAULT,)

    def advisor(self, names: list[str]) -> Advisor:
        start = 8 * names.index(DEFAULT)
        return lambda observation: any(observation[start : start + 8])


HEURISTIC = Heuristic()


def columns(inputs: Sequence[str], names: Sequence[str]) -> list[int]:
    """Where each of a model's `inputs` is among clang's feature `names`."""
    if missing := [name for name in inputs if name not in names]:
        raise UserError(
            f"the policy needs features that this clang does not supply: {', '.join(missing)}.\n"
            "  Use the clang that it was trained with, or train it again."
        )
    return [names.index(name) for name in inputs]
