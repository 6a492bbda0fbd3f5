"""The tables of an HMM on a block of rows, written once for every core."""

import math
from functools import singledispatch
from typing import Any, NamedTuple

from skhmmgmm._backends.hmm import (
    Backend,
    HMMStatistics,
    Parameters,
    RowOutput,
    SoftmaxSums,
    Structure,
    TableOutput,
)
from skhmmgmm._backends.stationary import Stationary
from skhmmgmm._runtime.arrays import Array


class Softmax(NamedTuple):
    """G softmax regressions over C classes, evaluated at U rows: (B, G, C, U)."""

    logits: Array
    proba: Array
    log_normaliser: Array

    @property
    def log_proba(self) -> Array:
        """Exact even where `proba` underflows."""
        return self.logits - self.log_normaliser


def linear(coef: Array, design: Array) -> Array:
    """Apply coefficients (..., 1 + D) to a design (1 + D, U), giving (..., U)."""
    if design.shape[0] == 1:
        return coef
    predictors = coef.reshape(-1, coef.shape[-1]) @ design
    return predictors.reshape(*coef.shape[:-1], design.shape[1])


@singledispatch
def row_products(left: Array, right: Array) -> Array:
    """Sum the products of (..., I, U) and (..., J, U) over the rows, giving (..., I, J)."""
    return left @ right.mT


def input_sums(weights: Array, design: Array) -> Array:
    """Sum the design's columns with weights (..., U), giving (..., 1 + D)."""
    if design.shape[0] == 1:
        return weights if weights.shape[-1] == 1 else weights.sum(-1)[..., None]
    flat = weights.reshape(math.prod(weights.shape[:-1]), weights.shape[-1])
    return row_products(flat, design).reshape(*weights.shape[:-1], design.shape[0])


def softmax(coef: Array, design: Array, backend: Backend) -> Softmax:
    """Evaluate regressions with coefficients (B, G, C, 1 + D)."""
    logits = linear(coef, design)
    return Softmax(logits, *backend.softmax(logits))


@singledispatch
def softmax_sums(proba: Array, design: Array, counts: Array) -> SoftmaxSums:
    """Sum up a regression with probabilities (B, G, C, U), given counts of that shape."""
    expected = proba * counts.sum(-2)[..., None, :]
    gradient = input_sums(counts - expected, design)
    return SoftmaxSums(gradient, counts.sum(-1), expected.sum(-1), (expected * proba).sum(-1))


class Designs(NamedTuple):
    """A block's three designs, and each emission's reading of its targets.

    `known` (K, U), if any states are known, is -inf for the others and else 0.
    """

    start: Array
    transition: Array
    emission: Array
    outcomes: tuple[Any, ...]
    known: Array | None


def read_targets(
    structure: Structure, targets: Array, design: Array, backend: Backend
) -> tuple[tuple[Any, ...], Array | None]:
    """Return `Designs.outcomes` and `Designs.known`, from targets (M, U)."""
    outcomes = tuple(
        emission.read(targets, design, backend) for emission in structure.emissions
    )
    if structure.known_column is None:
        return outcomes, None
    xp, known = backend.xp, targets[structure.known_column]
    states = xp.arange(structure.n_states, device=known.device)[:, None]
    return outcomes, xp.where(
        (known == states) | (known != known), xp.zeros_like(known), -xp.inf
    )


class Tables(NamedTuple):
    """The three arrays that the recursions see, and what the emissions keep."""

    start: Softmax | Stationary  # (B, 1, K, U)
    transition: Softmax  # (B, K, K, U)
    log_likelihood: Array  # (B, K, U)
    kept: tuple[Any, ...]


def start_table(
    structure: Structure, parameters: Parameters, design: Array, backend: Backend
) -> Softmax | Stationary:
    """Evaluate the first state's probabilities."""
    table = softmax(parameters.start, design, backend)
    return Stationary(table.proba, backend.xp) if structure.is_stationary else table


def emission_table(
    structure: Structure, parameters: Parameters, design: Array, outcomes: Any, backend: Backend
) -> tuple[Array, tuple[Any, ...]]:
    """Return `Tables.log_likelihood` and `Tables.kept`, multiplying over the emissions."""
    total, kept = None, []
    for emission, arrays, values in zip(
        structure.emissions, parameters.emissions, outcomes, strict=True
    ):
        term, reusable = emission.log_likelihood(arrays, design, values, backend)
        total = term if total is None else total + term
        kept.append(reusable)
    return total, tuple(kept)


def evaluate(
    structure: Structure, parameters: Parameters, designs: Designs, backend: Backend
) -> Tables:
    """Compute a block's tables."""
    emitted, kept = emission_table(
        structure, parameters, designs.emission, designs.outcomes, backend
    )
    return Tables(
        start_table(structure, parameters, designs.start, backend),
        softmax(parameters.transition, designs.transition, backend),
        emitted if designs.known is None else emitted + designs.known,
        kept,
    )


def block_statistics(
    structure: Structure,
    tables: Tables,
    designs: Designs,
    log_likelihood: Array,
    counts: tuple[Array, Array, Array],
    backend: Backend,
) -> HMMStatistics:
    """Sum up a block, given posterior counts that are shaped like the three tables."""
    (starts, moves, posterior), first = counts, tables.start.proba
    if isinstance(tables.start, Stationary):
        # The gradient for the log moves passes through their softmax just as counts do.
        first, starts = tables.start.moves, tables.start.move_gradient(starts)
    emissions = zip(structure.emissions, tables.kept, designs.outcomes, strict=True)
    return HMMStatistics(
        log_likelihood,
        posterior.sum(-1),
        softmax_sums(first, designs.start, starts),
        softmax_sums(tables.transition.proba, designs.transition, moves),
        tuple(
            emission.statistics(kept, designs.emission, outcomes, posterior, backend)
            for emission, kept, outcomes in emissions
        ),
    )


def public_table(
    structure: Structure,
    parameters: Parameters,
    output: TableOutput,
    design: Array,
    backend: Backend,
) -> Array:
    """Return one run's start or transition probabilities, or all its emissions' means."""
    if output == "start":
        return start_table(structure, parameters, design, backend).proba[0, 0]
    if output == "transition":
        return softmax(parameters.transition, design, backend).proba[0]
    means = [
        emission.means(arrays, design, backend)[0]
        for emission, arrays in zip(structure.emissions, parameters.emissions, strict=True)
    ]
    return means[0] if len(means) == 1 else backend.xp.concat(means, axis=1)


def count_means(structure: Structure) -> int:
    """Return the number of outputs or classes of all the emissions."""
    return sum(emission.n_means for emission in structure.emissions)


def row_shape(structure: Structure, output: RowOutput | TableOutput) -> tuple[int, ...]:
    """Return the shape of one row's result."""
    n_states = structure.n_states
    if output in ("path", "log_likelihood"):
        return ()
    if output == "mean":
        return (count_means(structure),)
    if output == "emission":
        return n_states, count_means(structure)
    return (n_states, n_states) if output == "transition" else (n_states,)
