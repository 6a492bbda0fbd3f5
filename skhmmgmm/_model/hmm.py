"""The conditional HMM (Bengio & Frasconi 1995), as a list of parameter blocks."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from copy import copy
from functools import cached_property
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax

from skhmmgmm._backends.hmm import Parameters, Structure
from skhmmgmm._backends.stationary import Stationary
from skhmmgmm._model.basis import Basis
from skhmmgmm._model.blocks import Block, Regression
from skhmmgmm._model.emissions.base import Emission
from skhmmgmm._model.space import ParameterSpace, Values


class Bases(NamedTuple):
    """The coordinates of the three regressions."""

    start: Basis
    transition: Basis
    emission: Basis


class HMM:
    """A model's blocks, and how they become a core's arrays and the fitted attributes.

    Parameters
    ----------
    n_states : int
    bases : Bases
    emissions : sequence of Emission
        With several, each fitted attribute of theirs is a list.
    start : {"auto", "free", "stationary"} or ndarray of shape (K,)
    mask : ndarray of shape (K, K), default=None
        False where a move is forbidden.
    has_moves : bool, default=True
        False if no sequence has two rows.
    known_column : int, default=None
        The target column that holds known states.

    Attributes
    ----------
    start, transition : Regression
    emissions : dict
        Each emission's blocks.
    """

    def __init__(
        self,
        n_states: int,
        bases: Bases,
        emissions: Sequence[Emission],
        start: Any,
        mask: NDArray | None = None,
        has_moves: bool = True,
        known_column: int | None = None,
    ) -> None:
        self.n_states, self.bases, self.mask = n_states, bases, mask
        self._options = start, mask, has_moves, known_column
        self.start_kind = start if isinstance(start, str) else "fixed"
        is_stationary = self.start_kind == "stationary"
        self.start = Regression(
            "start",
            "softmax",
            bases.start,
            (n_states,),
            offset=_logarithm(start) if self.start_kind == "fixed" else None,
            is_free=self.start_kind in ("auto", "free"),
        )
        self.transition = Regression(
            "transition",
            "softmax",
            bases.transition,
            (n_states, n_states),
            state_axes=(0, 1),
            offset=None if mask is None or mask.all() else _logarithm(mask),
            is_free=has_moves and (True if mask is None else mask),
        )
        self.emissions = {e: e.blocks(n_states, bases.emission) for e in emissions}
        self.structure = Structure(
            n_states,
            (bases.transition if is_stationary else bases.start).inputs,
            bases.transition.inputs,
            bases.emission.inputs,
            tuple(emissions),
            is_stationary,
            known_column,
        )

    @cached_property
    def space(self) -> ParameterSpace:
        """All the blocks, as one vector."""
        emitting = (block for blocks in self.emissions.values() for block in blocks)
        return ParameterSpace([self.start, self.transition, *emitting])

    @property
    def regressions(self) -> list[Regression]:
        """The blocks that have inputs: the start, the transitions, and each emission's."""
        return [self.start, self.transition, *(blocks[0] for blocks in self.emissions.values())]

    def reordered(self, values: Values, order: NDArray) -> Values:
        """Select or renumber the states."""
        return {block: block.reordered(array, order) for block, array in values.items()}

    def parameters(self, values: Values) -> tuple[Parameters, Any, Any]:
        """Move the values, in place, to the nearest valid ones.

        Returns what a core takes; and for each run whether it is valid, and how many of its
        axes have collapsed.
        """
        is_valid, n_collapsed, emissions = True, 0, []
        for emission, blocks in self.emissions.items():
            arrays, is_sound, n_axes = emission.constrain(blocks, values)
            is_valid, n_collapsed = is_valid & is_sound, n_collapsed + n_axes
            emissions.append(arrays)
        start = moves = self.transition.expand(values[self.transition])
        if not self.structure.is_stationary:
            start = self.start.expand(values[self.start])[:, None]
        return Parameters(start, moves, tuple(emissions)), is_valid, n_collapsed

    def parameters_at(self, position: NDArray) -> Parameters:
        """Return what a core takes at one position (1, P)."""
        return self.parameters(self.space.split(position.copy()))[0]

    def for_flat_states(self, position: NDArray) -> "HMM":
        """Return a model with the same blocks and `Emission.for_flat_states`, or this one."""
        pairs = zip(self.emissions.items(), self.parameters_at(position).emissions, strict=True)
        other = copy(self)
        other.emissions = {e.for_flat_states(arrays): blocks for (e, blocks), arrays in pairs}
        return self if other.emissions == self.emissions else other

    def with_tails(self) -> "HMM":
        """Return the same model in the coordinates of `Basis.with_tails`, or this one."""
        if not any(basis.with_tails for basis in self.bases):
            return self
        bases = Bases(*(basis.with_tails or basis for basis in self.bases))
        return HMM(self.n_states, bases, list(self.emissions), *self._options)

    @property
    def is_exchangeable(self) -> bool:
        """Whether nothing gives the states' numbers a meaning."""
        is_even = self.start.offset is None or not np.ptp(self.start.offset)
        return (
            is_even and self.transition.offset is None and self.structure.known_column is None
        )

    def sorted_by_share(self, values: Values, shares: NDArray) -> Values:
        """Number one run's states by their shares (K,) of the rows, the largest first."""
        _, _, emission, *_ = self.regressions
        last_intercepts = values[emission][0, :, -1, 0]  # settle ties
        return self.reordered(values, np.lexsort((last_intercepts, -shares.round(4))))

    def to_attributes(self, values: Values) -> dict[str, Any]:
        """Return the fitted attributes of a batch of one."""
        attributes = self.gathered(
            block.to_attributes(array[0]) for block, array in values.items()
        )
        if self.structure.is_stationary:
            at_centre = self.transition.expand(values[self.transition])[0, ..., 0]
            attributes["start_intercept_"] = stationary_logits(at_centre)
        return attributes

    def gathered(self, by_block: Iterable[dict[str, NDArray]]) -> dict[str, Any]:
        """Join the blocks' attributes; those of several emissions become lists."""
        attributes: dict[str, Any] = {}
        for name, array in chain.from_iterable(map(dict.items, by_block)):
            is_listed = len(self.emissions) > 1 and name.startswith("emission")
            attributes[name] = [*attributes.get(name, ()), array] if is_listed else array
        return attributes

    def by_block(self, attributes: Mapping[str, Any]) -> Iterator[tuple[Block, Any]]:
        """Yield each block with the attributes as it reads them: its entries of any lists."""
        yield self.start, attributes
        yield self.transition, attributes
        for place, blocks in enumerate(self.emissions.values()):
            entries = attributes
            if len(self.emissions) > 1:
                names = (name for block in blocks for name in block.attribute_shapes)
                entries = {
                    name: attributes[name][place] for name in names if name in attributes
                }
            for block in blocks:
                yield block, entries

    def position(self, attributes: Mapping[str, Any]) -> NDArray:
        """Undo `to_attributes`, giving a vector (1, P)."""
        pairs = self.by_block(attributes)
        return self.space.flatten(
            {block: block.to_coordinates(given) for block, given in pairs}
        )

    def given_parameters(self, attributes: Mapping[str, Any]) -> Parameters:
        """Return attributes as a core takes them, in a model whose bases are plain."""
        arrays = {
            block: block.from_attributes(given) for block, given in self.by_block(attributes)
        }
        moves = arrays[self.transition]
        emissions = [
            e.from_user([arrays[b] for b in blocks]) for e, blocks in self.emissions.items()
        ]
        start = moves if self.structure.is_stationary else arrays[self.start][None]
        return Parameters(start, moves, tuple(emissions))


def stationary_logits(logits: NDArray) -> NDArray:
    """Return the log stationary distribution (K,) of transitions with these logits (K, K)."""
    return Stationary(softmax(logits, axis=1)[None, ..., None], np).log_proba[0, 0, :, 0]


@np.errstate(divide="ignore")
def _logarithm(proba: NDArray) -> NDArray:
    return np.log(proba, dtype=float)
