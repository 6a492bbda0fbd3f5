"""The tables of an HMM on a block of rows, written once for every core."""

from functools import singledispatch
from typing import Any, NamedTuple

from skhmmgmm._backends.hmm import Backend, Parameters, RowOutput, Structure, TableOutput
from skhmmgmm._backends.stationary import Stationary
from skhmmgmm._runtime.arrays import Array


class Softmax(NamedTuple):
    """G softmax regressions over C classes, evaluated at U rows."""

    logits: Array
    proba: Array
    log_normaliser: Array

    @property
    def log_proba(self) -> Array:
        """Exact even where `proba` underflows."""
        return self.logits - self.log_normaliser


def linear(coef: Array, design: Array) -> Array:
    """Apply coefficients (G, C, 1 + D) to a design (1 + D, U), giving (G, C, U)."""
    if design.shape[0] == 1:
        return coef
    logits = coef.reshape(-1, coef.shape[2]) @ design
    return logits.reshape(*coef.shape[:2], design.shape[1])


@singledispatch
def row_products(left: Array, right: Array) -> Array:
    """Sum the products of (..., A, U) and (..., B, U) over the rows, giving (..., A, B)."""
    return left @ right.mT


def input_sums(weights: Array, design: Array) -> Array:
    """Sum the design's columns with weights (G, C, U), giving (G, C, 1 + D)."""
    if design.shape[0] == 1:
        return weights if weights.shape[2] == 1 else weights.sum(2)[:, :, None]
    flat = weights.reshape(weights.shape[0] * weights.shape[1], weights.shape[2])
    return row_products(flat, design).reshape(*weights.shape[:2], -1)


def softmax(coef: Array, design: Array, backend: Backend) -> Softmax:
    """Evaluate regressions with coefficients (G, C, 1 + D)."""
    logits = linear(coef, design)
    return Softmax(logits, *backend.softmax(logits))


@singledispatch
def softmax_statistics(proba: Array, design: Array, counts: Array) -> tuple[Array, ...]:
    """Return a regression's gradient (G, C, 1 + D), given counts (G, C, U).

    Three sums (G, C, 1) for its curvature follow: of the counts, of the counts that
    `proba` expects, and of those times `proba`.
    """
    expected = proba * counts.sum(1)[:, None]
    sums = (own.sum(2)[:, :, None] for own in (counts, expected, expected * proba))
    return input_sums(counts - expected, design), *sums


class Designs(NamedTuple):
    """A block's three designs, and each emission's reading of its targets."""

    start: Array
    transition: Array
    emission: Array
    outcomes: tuple[Any, ...]


class Tables(NamedTuple):
    """The three arrays that the recursions see, and what the emissions keep."""

    start: Softmax | Stationary
    transition: Softmax
    log_likelihood: Array
    kept: tuple[Any, ...]


def start_table(
    structure: Structure, parameters: Parameters, design: Array, backend: Backend
) -> Softmax | Stationary:
    """Evaluate the first state's probabilities (1, K, U)."""
    if structure.is_stationary:
        return Stationary(
            softmax(parameters.transition, design, backend).proba[None], backend.xp
        )
    return softmax(parameters.start, design, backend)


def evaluate(
    structure: Structure, parameters: Parameters, designs: Designs, backend: Backend
) -> Tables:
    """Compute a block's tables. Emissions are independent given the state."""
    terms, kept = zip(
        *(
            emission.log_likelihood(own, designs.emission, outcomes, backend)
            for emission, own, outcomes in zip(
                structure.emissions, parameters.emissions, designs.outcomes, strict=True
            )
        ),
        strict=True,
    )
    return Tables(
        start_table(structure, parameters, designs.start, backend),
        softmax(parameters.transition, designs.transition, backend),
        sum(terms[1:], terms[0]),
        kept,
    )


def part_statistics(
    structure: Structure,
    tables: Tables,
    designs: Designs,
    counts: tuple[Array, Array, Array],
    backend: Backend,
) -> tuple[tuple[Array, ...], ...]:
    """Turn posterior counts, shaped like the three tables, into `parts`."""
    starts, moves, posterior = counts
    proba = tables.start.proba
    if isinstance(tables.start, Stationary):
        proba, starts = tables.start.moves[0], tables.start.move_gradient(starts)[0]
    return (
        softmax_statistics(proba, designs.start, starts),
        softmax_statistics(tables.transition.proba, designs.transition, moves),
        *(
            emission.statistics(kept, designs.emission, outcomes, posterior, backend)
            for emission, kept, outcomes in zip(
                structure.emissions, tables.kept, designs.outcomes, strict=True
            )
        ),
    )


def public_table(
    structure: Structure,
    parameters: Parameters,
    output: TableOutput,
    design: Array,
    backend: Backend,
) -> Array:
    """Return start or transition probabilities, or all the emissions' means."""
    if output == "start":
        return start_table(structure, parameters, design, backend).proba
    if output == "transition":
        return softmax(parameters.transition, design, backend).proba
    means = [
        emission.means(own, design, backend)
        for emission, own in zip(structure.emissions, parameters.emissions, strict=True)
        if emission.n_means
    ]
    return means[0] if len(means) == 1 else backend.xp.concat(means, axis=1)


def table_shape(structure: Structure, output: TableOutput) -> tuple[int, int]:
    """Return the shape of `public_table` at one row."""
    n_states = structure.n_states
    if output == "emission":
        return n_states, sum(emission.n_means for emission in structure.emissions)
    return 1 if output == "start" else n_states, n_states


def row_shape(structure: Structure, output: RowOutput) -> tuple[int, ...]:
    """Return the shape of one row's result."""
    if output in ("path", "log_likelihood"):
        return ()
    return table_shape(structure, "emission" if output == "mean" else "start")[1:]


def labelled_only(columns: Array, n_features: int, n_outputs: int, xp: Any) -> Array:
    """Hide the rows of features and targets (D + M, n) that have none of the outputs."""
    if not n_outputs:
        return columns
    outputs = columns[n_features : n_features + n_outputs]
    return xp.where((outputs == outputs).any(0), columns, xp.nan)


def column_moments(values: Array, pairwise: bool, xp: Any) -> tuple[Array, Array, Array]:
    """Return `HMMData.moments` of standardised columns (D, n)."""
    present = values == values
    values = xp.where(present, values, 0.0)
    products = row_products(values, values) if pairwise else (values * values).sum(1)
    return present.sum(1), values.sum(1), products
