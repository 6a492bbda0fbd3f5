"""What a fitted HMM computes for one part of the data."""

from typing import Any, NamedTuple

import numpy as np
from array_api_compat import array_namespace
from numpy.typing import NDArray

from skhmmgmm._backends.devices import hold_sequences
from skhmmgmm._backends.hmm import Parameters, RowOutput, Sequences, Structure, TableOutput
from skhmmgmm._data.part import Part
from skhmmgmm._data.reader import Needs, Reader
from skhmmgmm._data.schema import DECLARE_ORDER, Schema, split_classes
from skhmmgmm._model.quantiles import predictive_quantiles
from skhmmgmm._model.simulation import simulate
from skhmmgmm._runtime.arrays import Array, to_numpy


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
    core: tuple[Structure, Parameters]
    device: str

    def read(self, part: Part, needs: Needs = "history") -> Sequences:
        """Check and read a part's X and y."""
        structure, _ = self.core
        sequences = self.reader.sequences(part.table, part.y, needs)
        if needs != "inputs" and len(sequences.offsets) <= part.table.n_rows:
            require_transitions(self.reader.schema, structure.n_states)
        return sequences

    def apply(
        self, needs: Needs, method: Any, arguments: Any, part: Part, device: str, _: Any
    ) -> list[Array]:
        """Call a method that takes sequences, for `Source.per_row`."""
        return [method(self._replace(device=device), self.read(part, needs), *arguments)]

    def draw(self, part: Part, _: str, random: np.random.Generator) -> list[NDArray]:
        """Simulate y and the states, for `Source.per_row`."""
        targets, states = simulate(*self.core, self.read(part, "order"), random)
        return [self.reader.decode(list(targets.T)), states]

    def rows(self, sequences: Sequences, output: RowOutput) -> Array:
        """Return one of the core's results for each row."""
        return hold_sequences(sequences, self.device).rows(*self.core, output)

    def tables(self, sequences: Sequences, output: TableOutput) -> Array:
        """Return each row's start, transition or emission table."""
        return hold_sequences(sequences, self.device).tables(*self.core, output)

    def proba(self, sequences: Sequences) -> Array:
        """Return the outputs' class probabilities, side by side."""
        proba = self.rows(sequences, "mean")
        proba[proba > 1] = 1  # by rounding
        return proba

    def log_proba(self, sequences: Sequences) -> Array:
        proba = self.proba(sequences)
        with np.errstate(divide="ignore"):
            return array_namespace(proba).log(proba, out=proba)

    def labels(self, sequences: Sequences) -> NDArray:
        return self.reader.decode(self.likeliest(sequences))

    def likeliest(self, sequences: Sequences) -> list[NDArray]:
        """Return the codes of each output's likeliest labels."""
        outputs = split_classes(self.rows(sequences, "mean"), self.reader.schema)
        return [to_numpy(proba.argmax(-1)) for proba in outputs]

    def quantiles(self, sequences: Sequences, levels: tuple[float, ...]) -> NDArray:
        """Return quantiles of the predicted outcomes, on a last axis."""
        shares = to_numpy(self.rows(sequences, "predicted"))
        limits = predictive_quantiles(*self.core, sequences, shares, levels)
        return limits if self.reader.schema["has_output_axis"] else limits[:, 0]

    def evidence(self, part: Part) -> tuple[float, int]:
        """Return the total log-likelihood, and the number of rows with a target."""
        held, n_outputs = hold_sequences(self.read(part), self.device), len(self.reader.codecs)
        return held.log_likelihood(*self.core), held.sequences.n_labelled(n_outputs)
