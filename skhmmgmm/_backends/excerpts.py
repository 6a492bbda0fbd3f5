"""Joining excerpts of sequences, and finding the stretches that a random one would miss."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from skhmmgmm._backends.hmm import Parameters, Sequences, Structure, Unusual
from skhmmgmm._runtime.arrays import to_numpy

_STRETCH_ROWS = 128
_MOST_UNUSUAL = 8
# In median absolute deviations: about seven standard deviations, beyond any chance.
_FAR = 10


def dense(held: Any) -> Sequences:
    """Copy the features and targets of all positions, in order."""
    return held.excerpt(held.n_rows, np.random.default_rng(0))


def end_to_end(excerpts: list[Sequences]) -> Sequences:
    """Join dense excerpts."""
    X, columns, targets, _, offsets = zip(*excerpts, strict=True)
    ends = np.cumsum(np.concat([[0], *map(np.diff, offsets)]))
    return Sequences(np.concat(X), columns[0], np.concat(targets), None, ends)


def find_unusual(held: Any, structure: Structure, parameters: Parameters) -> list[Unusual]:
    """Do `HMMData.unusual` for sequences held in this process."""
    sequences = held.sequences
    evidence = to_numpy(held.rows(structure, parameters, "log_likelihood"))
    if sequences.order is not None:
        evidence = evidence.take(sequences.order)
    firsts = np.arange(0, max(1, held.n_rows - _STRETCH_ROWS + 1), _STRETCH_ROWS)
    lengths = np.diff(firsts, append=held.n_rows)
    means = np.add.reduceat(evidence, firsts) / lengths
    deviations = np.abs(means - np.median(means))
    is_far = deviations > _FAR * np.median(deviations)
    found = []
    for place in np.argsort(-deviations, kind="stable")[: min(_MOST_UNUSUAL, is_far.sum())]:
        first, last = firsts[place], firsts[place] + lengths[place]
        rows = (
            np.arange(first, last) if sequences.order is None else sequences.order[first:last]
        )
        offsets = sequences.offsets_within(first, last)
        stretch = dense(held.holding(sequences._replace(order=rows, offsets=offsets)))
        found.append(Unusual(float(deviations[place]), stretch))
    return found


def most_unusual(lists: Iterable[list[Unusual]]) -> list[Unusual]:
    """Merge the findings of several partitions."""
    found = (own for some in lists for own in some)
    return sorted(found, key=lambda own: -own.deviation)[:_MOST_UNUSUAL]
