"""All of a model's blocks as one vector of P coordinates, for a batch of B runs."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from itertools import accumulate, pairwise

import numpy as np
from numpy.typing import NDArray

from skhmmgmm._model.blocks import FIXED, TAIL_START, Block
from skhmmgmm._runtime.jit import kernel

# Each block's coordinates, with the batch axis first.
Values = dict[Block, NDArray]
# No step changes a typical row's logit by more than this.
_LONGEST_STEP = 12.0


@kernel
def _group_means(vectors: NDArray, groups: NDArray) -> NDArray:
    """Give each entry the mean of its group; 0 if that is negative."""
    means = np.zeros(vectors.shape)
    for b in range(len(vectors)):
        sums, sizes = np.zeros(groups.size), np.zeros(groups.size)
        for p in range(groups.size):
            if groups[p] >= 0:
                sums[groups[p]] += vectors[b, p]
                sizes[groups[p]] += 1
        for p in range(groups.size):
            if groups[p] >= 0:
                means[b, p] = sums[groups[p]] / sizes[groups[p]]
    return means


class ParameterSpace:
    """Flattens, counts and constrains blocks, and sums their priors."""

    def __init__(self, blocks: Sequence[Block]) -> None:
        self.blocks = blocks
        borders = list(accumulate((block.size for block in blocks), initial=0))
        self.size, self._widest = borders[-1], max(block.shape[-1] - 1 for block in blocks)
        self._slices = [slice(*pair) for pair in pairwise(borders)]

    def split(self, vectors: NDArray) -> Values:
        """Return views of vectors (B, P)."""
        return {
            block: vectors[:, part].reshape(len(vectors), *block.shape)
            for block, part in zip(self.blocks, self._slices, strict=True)
        }

    def flatten(self, values: Mapping[Block, NDArray]) -> NDArray:
        """Undo `split`."""
        arrays = map(values.__getitem__, self.blocks)
        return np.concat([array.reshape(len(array), -1) for array in arrays], axis=1)

    def _per_coordinate(self, field: str) -> NDArray:
        vector = np.empty((1, self.size))
        for block, view in self.split(vector).items():
            view[...] = getattr(block, field)
        return vector[0]

    def _numbered(self, indices: Iterable[NDArray]) -> NDArray:
        """Join the blocks' indices so that no two blocks share a number."""
        pairs = zip(indices, self._slices, strict=True)
        return np.concat(
            [np.where(i == FIXED, FIXED, i + part.start) for i, part in pairs], axis=None
        )

    @cached_property
    def prior_mean(self) -> NDArray:
        """Of shape (P,)."""
        return self._per_coordinate("prior_mean")

    @cached_property
    def sensitivity(self) -> NDArray:
        """Of shape (P,); see `Block`."""
        return self._per_coordinate("sensitivity")

    @cached_property
    def _prior_precision(self) -> NDArray:
        return self._per_coordinate("prior_precision")

    def log_prior(self, positions: NDArray) -> tuple[NDArray, NDArray]:
        """Return the log-prior (B,) for alpha=1, up to a constant, and its gradient (B, P)."""
        shortfalls = self.prior_mean - positions
        gradient = shortfalls * self._prior_precision
        terms = gradient * shortfalls
        total = terms.sum(axis=1) / -2
        # A rotation keeps lengths, so these coordinates have no coefficient in the tails.
        if terms.max() * self._widest <= TAIL_START**2:
            return total, gradient
        for block, part in zip(self.blocks, self._slices, strict=True):
            if tails := block.prior_tails(positions[:, part].reshape(-1, *block.shape)):
                total += tails[0]
                gradient[:, part] += tails[1].reshape(len(total), -1)
        return total, gradient

    @cached_property
    def free_numbers(self) -> NDArray:
        """The number (P,) of the free parameter behind each coordinate, from 0; or `FIXED`."""
        index = self._numbered(block.identified_index for block in self.blocks)
        is_used = np.bincount(index[index != FIXED], minlength=1) > 0
        return np.where(index == FIXED, FIXED, is_used.cumsum()[index] - 1)

    @property
    def n_free(self) -> int:
        """The number of free parameters."""
        return sum(block.n_free for block in self.blocks)

    @cached_property
    def _ties(self) -> NDArray:
        return self._numbered(block.index for block in self.blocks)

    @cached_property
    def _centred_groups(self) -> NDArray:
        return self._numbered(block.centred_groups for block in self.blocks)

    def project(self, vectors: NDArray) -> NDArray:
        """Zero the fixed entries, average the tied ones, and centre each softmax's logits.

        Only the prior tells shifted logits apart, so steps would take long to centre them.
        """
        vectors = _group_means(vectors, self._ties)
        return vectors - _group_means(vectors, self._centred_groups)

    def limit(self, steps: NDArray, keeps_direction: NDArray) -> NDArray:
        """Shorten steps (B, P) that would throw logits far.

        Unless a step `keeps_direction` (B,), only its long entries are shortened, so that a
        dying logit holds no other back.
        """
        excess = np.abs(steps * self.sensitivity) / _LONGEST_STEP
        if excess.max() <= 1 / 3:
            return steps
        excess = np.where(
            keeps_direction[:, None], excess.max(axis=1, keepdims=True), 3 * excess
        )
        return self.project(steps / np.maximum(1, excess))
