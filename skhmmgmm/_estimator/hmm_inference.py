"""What a fitted HMM computes for one part of the data."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from array_api_compat import array_namespace
from numpy.typing import NDArray

from skhmmgmm._backends.devices import hold_sequences
from skhmmgmm._backends.hmm import RowOutput, Sequences, TableOutput
from skhmmgmm._data.part import Part
from skhmmgmm._data.reader import Needs, Reader
from skhmmgmm._data.schema import DECLARE_ORDER, Schema
from skhmmgmm._data.source import Source
from skhmmgmm._data.targets import stack_columns
from skhmmgmm._estimator import scores
from skhmmgmm._estimator.hmm_model import CoreModel
from skhmmgmm._model.quantiles import predictive_quantiles
from skhmmgmm._model.simulation import simulate
from skhmmgmm._runtime.arrays import Array, to_numpy

# A method of `FittedHMM` that turns sequences into an array with an entry for each row.
RowMethod = Callable[..., Any]


def require_transitions(schema: Schema, n_states: int) -> None:
    """Refuse a model whose transitions were never learned."""
    if schema["form"] == "bare" and n_states > 1:
        raise ValueError(
            "This needs transitions, but none were learned, since the model was "
            f"fitted on a bare table of independent rows. {DECLARE_ORDER}"
        )


class FittedHMM(NamedTuple):
    """An estimator's fitted state, which no later fit changes, so lazy results can keep it."""

    reader: Reader
    core: CoreModel
    device: str

    def read(self, part: Part, needs: Needs = "history") -> Sequences:
        """Check and read a part's X and y."""
        sequences = self.reader.sequences(part.table, part.y, needs)
        if needs != "inputs" and len(sequences.offsets) <= part.table.n_rows:
            require_transitions(self.reader.schema, self.core.structure.n_states)
        return sequences

    def per_row(
        self, source: Source, needs: Needs, method: RowMethod, *arguments: Any
    ) -> Array:
        """Return a method's result for all of X, in the shape of its rows."""

        def example() -> list[Array]:
            return [method(self._replace(device="cpu"), self.reader.example(), *arguments)]

        return source.per_row(partial(self._apply, needs, method, arguments), example)[0]

    def _apply(
        self, needs: Needs, method: RowMethod, arguments: Any, part: Part, _: Any
    ) -> Any:
        return [method(self, self.read(part, needs), *arguments)]

    def rows(self, sequences: Sequences, output: RowOutput) -> Array:
        """Return one of the core's results for each row."""
        held = hold_sequences(sequences, self.device)
        return held.rows(*self.core, output)

    def tables(self, sequences: Sequences, output: TableOutput) -> Array:
        """Return each row's start, transition or emission table."""
        held = hold_sequences(sequences, self.device)
        return held.tables(*self.core, output)

    def proba(self, sequences: Sequences) -> Array:
        """Return the outputs' class probabilities, side by side."""
        proba = self.rows(sequences, "mean")
        proba[proba > 1] = 1  # by rounding
        return proba

    def log_proba(self, sequences: Sequences) -> Array:
        """Return the logarithm of `proba`."""
        proba = self.proba(sequences)
        with np.errstate(divide="ignore"):
            return array_namespace(proba).log(proba, out=proba)

    def labels(self, sequences: Sequences) -> NDArray:
        """Return the likeliest labels."""
        return self.reader.decode(self._likeliest(sequences))

    def _likeliest(self, sequences: Sequences) -> list[NDArray]:
        outputs = self.reader.split(self.rows(sequences, "mean"))
        return [to_numpy(proba.argmax(-1)) for proba in outputs]

    def quantiles(self, sequences: Sequences, levels: tuple[float, ...]) -> NDArray:
        """Return quantiles of the predicted outcomes, on a last axis."""
        shares = to_numpy(self.rows(sequences, "predicted"))
        limits = predictive_quantiles(*self.core, sequences, shares, levels)
        return limits if self.reader.schema["has_output_axis"] else limits[:, 0]

    def sample(self, source: Source, random: np.random.Generator) -> list[Array]:
        """Simulate y and the states for all of X."""

        def example() -> list[NDArray]:
            return self._draw(self.reader.example(), np.random.default_rng(0))

        return source.per_row(self._draw_for, example, random)

    def _draw_for(self, part: Part, random: np.random.Generator) -> list[NDArray]:
        return self._draw(self.read(part, "order"), random)

    def _draw(self, sequences: Sequences, random: np.random.Generator) -> list[NDArray]:
        targets, states = simulate(*self.core, sequences, random)
        return [self.reader.decode(list(targets.T)), states]

    def evidence(self, part: Part) -> tuple[float, int]:
        """Return the total log-likelihood, and the number of rows with a target."""
        held = hold_sequences(self.read(part), self.device)
        total = held.log_likelihood(*self.core)
        return total, held.sequences.n_labelled(len(self.reader.codecs))

    def misses(self, part: Part) -> tuple[float, float]:
        """Return the weight of the labelled rows, and of those that are predicted wrong."""
        truths, sequences = self._read_for_score(part)
        return scores.sum_misses(truths, self._likeliest(sequences), part.weights())

    def errors(self, part: Part) -> list[scores.Errors]:
        """Return each output's sums of squares."""
        truths, sequences = self._read_for_score(part)
        means, weights = to_numpy(self.rows(sequences, "mean")).T, part.weights()
        return [scores.sum_errors(*pair, weights) for pair in zip(truths, means, strict=True)]

    def _read_for_score(self, part: Part) -> tuple[list[NDArray], Sequences]:
        sequences = self.read(Part(part.table), "order")
        pairs = zip(self.reader.codecs, self.reader.columns(part.table, part.y), strict=True)
        truths, past = zip(*(codec.encode_for_score(y) for codec, y in pairs), strict=True)
        return list(truths), sequences._replace(targets=stack_columns(list(past)))
