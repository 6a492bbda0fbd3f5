"""The conditional HMM as a torch module, to put on top of a network."""

# ruff: noqa: E402
from skhmmgmm._runtime.extras import import_extra

import_extra("torch", "skhmmgmm.nn")

from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from skhmmgmm._backends.tables import Softmax, softmax
from skhmmgmm._backends.torch.hmm.blocks import with_intercept
from skhmmgmm._backends.torch.hmm.chain import Chain, chained
from skhmmgmm._backends.torch.hmm.gradient import sequence_totals
from skhmmgmm._backends.torch.hmm.padded import PaddedSequences, read_padded
from skhmmgmm._backends.torch.operations import IN_LOGS
from skhmmgmm._data.labels import MOST_CLASSES
from skhmmgmm._data.schema import PARTS
from skhmmgmm._data.table import Table
from skhmmgmm._data.targets import require_y
from skhmmgmm._estimator import checks
from skhmmgmm._estimator.hmm_model import check_mask, fitted_mask
from skhmmgmm._model.emissions.categorical import CategoricalEmission
from skhmmgmm._runtime.arrays import to_numpy
from skhmmgmm.classifier import ConditionalHMMClassifier

__all__ = ["ConditionalHMM"]

_NAMES = [f"{part}_{kind}" for part in PARTS for kind in ("intercept", "coef")]


class ConditionalHMM(torch.nn.Module):
    """The model of `ConditionalHMMClassifier`, with gradients that reach its inputs.

    Every method takes N sequences of T rows:

    - `X`, a tensor of shape (N, T, n_features);
    - `y` (N, T), class codes, negative or NaN where the label is missing;
    - `lengths` (N,), if sequences are padded at their ends. Padding is never read, and
      its results are 0 for probabilities and -1 for labels and states.

    Parameters
    ----------
    n_components : int, default=2
        K, the number of states.
    n_classes : int
        C.
    n_features : int
    start_features, transition_features, emission_features : "all", None or list of int, \
            default=None, "all", "all"
        The columns of X that each regression reads.
    transition_mask : array-like of shape (K, K), default=None
        False where a move is forbidden.
    device, dtype : default=None
        Of the parameters. Half precision computes, and gives results, in float32.

    Attributes
    ----------
    start_intercept, start_coef : Parameters of shapes (K,), (K, D_start)
    transition_intercept, transition_coef : Parameters of shapes (K, K), (K, K, D_transition)
    emission_intercept, emission_coef : Parameters of shapes (K, C), (K, C, D_emission)
    transition_mask : buffer of shape (K, K)

    Examples
    --------
    >>> import torch
    >>> from skhmmgmm.nn import ConditionalHMM
    >>> hmm = ConditionalHMM(n_components=2, n_classes=3, n_features=4)
    >>> X, y = torch.randn(8, 50, 4), torch.randint(3, (8, 50))
    >>> loss = -hmm(X, y).mean()
    >>> loss.backward()
    >>> hmm.predict_proba(X, y).shape
    torch.Size([8, 50, 3])
    """

    transition_mask: Tensor
    emission_intercept: Tensor

    def __init__(
        self,
        n_components: int = 2,
        *,
        n_classes: int,
        n_features: int,
        start_features: Any = None,
        transition_features: Any = "all",
        emission_features: Any = "all",
        transition_mask: Any = None,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__()
        mask = check_mask(n_components, transition_mask)
        self.n_components = n_states = len(mask)
        self.n_classes = checks.check_integer("n_classes", n_classes, 1, MOST_CLASSES)
        self.n_features = checks.check_integer("n_features", n_features, 0)
        self._allowed = mask.tolist()
        self.register_buffer("transition_mask", torch.tensor(self._allowed, device=device))
        table = Table(np.empty((1, 1, self.n_features)), stacks=True)
        choices = start_features, transition_features, emission_features
        shapes = (n_states,), (n_states, n_states), (n_states, self.n_classes)
        self._columns: dict[str, list[int]] = {}
        for part, choice, shape in zip(PARTS, choices, shapes, strict=True):
            is_all = isinstance(choice, str) and choice == "all"
            columns = table.positions(f"{part}_features", slice(None) if is_all else choice)
            self._columns[part] = columns
            for kind, size in ("intercept", shape), ("coef", (*shape, len(columns))):
                values = torch.empty(size, device=device, dtype=dtype)
                self.register_parameter(f"{part}_{kind}", torch.nn.Parameter(values))
        self.reset_parameters()

    @torch.no_grad()
    def reset_parameters(self) -> None:
        """Draw states that differ in their emissions, and tend to stay."""
        self.transition_mask.copy_(torch.tensor(self._allowed))
        for name in _NAMES:
            getattr(self, name).zero_()
        self.get_parameter("transition_intercept").fill_diagonal_(np.log(9 * self.n_components))
        self.emission_intercept.uniform_(-1, 1)
        bound = max(1, len(self._columns["emission"])) ** -0.5
        self.get_parameter("emission_coef").uniform_(-bound, bound)

    def extra_repr(self) -> str:
        """Name the sizes."""
        sizes = "n_components", "n_classes", "n_features"
        return ", ".join(f"{name}={getattr(self, name)}" for name in sizes)

    def _read(self, X: Tensor, y: Any, lengths: Any) -> PaddedSequences:
        if not isinstance(X, Tensor):
            raise TypeError(f"X must be a tensor; got {type(X).__name__}. Use torch.tensor(X).")
        dtype = torch.promote_types(self.emission_intercept.dtype, torch.float32)
        return read_padded(X.to(dtype), y, lengths, self.n_classes, self.n_features)

    def _coefficients(self, part: str, dtype: torch.dtype) -> Tensor:
        """Return one regression as a core takes it, in a batch of one."""
        intercept, coef = (getattr(self, f"{part}_{kind}") for kind in ("intercept", "coef"))
        if part == "transition":
            intercept = intercept.where(self.transition_mask, -torch.inf)
        return torch.cat((intercept[..., None], coef), -1).to(dtype)[None]

    def _design(self, part: str, inputs: Tensor) -> Tensor:
        if (columns := self._columns[part]) != list(range(self.n_features)):
            inputs = inputs[columns] if columns else inputs[:0]
        return with_intercept(inputs)

    def _tables(self, padded: PaddedSequences) -> tuple[Tensor, Tensor, Softmax]:
        """Return a `Chain`'s two tables, and the emissions' table of all classes."""
        inputs, (n_sequences, length) = padded.inputs, padded.is_padding.shape
        start, moves, emitting = (self._coefficients(part, inputs.dtype) for part in PARTS)
        emission = CategoricalEmission(0, self.n_classes)
        design = self._design("emission", inputs)
        # Half precision would blur the small differences that add up along a sequence.
        with torch.autocast(inputs.device.type, enabled=False):
            first = softmax(start[None], self._design("start", inputs[:, ::length]), IN_LOGS)
            later = softmax(moves, self._design("transition", inputs), IN_LOGS)
            labels = emission.read(padded.codes[None], design, IN_LOGS)
            chosen, classes = emission.log_likelihood((emitting,), design, labels, IN_LOGS)
        heads = torch.arange(0, n_sequences * length, length, device=inputs.device)
        return (
            chained(first.log_proba[0], later.log_proba[0], heads, n_sequences * length),
            chosen[0],
            classes,
        )

    def _chain(self, padded: PaddedSequences, best: bool = False) -> tuple[Chain, Softmax]:
        moves, log_likelihood, emissions = self._tables(padded)
        if best:  # the moves into the padding must not sway the path
            moves.masked_fill_(padded.is_padding.flatten(), 0)
        length = padded.is_padding.shape[1]
        return Chain(moves, log_likelihood, length, moves.dtype, best=best), emissions

    def forward(self, X: Tensor, y: Any, lengths: Any = None) -> Tensor:
        """Return each sequence's log-likelihood, which can be differentiated once.

        Parameters
        ----------
        X : tensor of shape (N, T, n_features)
        y : tensor of shape (N, T)
        lengths : tensor of shape (N,), default=None

        Returns
        -------
        log_likelihood : tensor of shape (N,)
            -inf if a label is impossible; the gradient then counts that label as missing.
        """
        require_y(self, y)
        moves, log_likelihood, _ = self._tables(self._read(X, y, lengths))
        return sequence_totals(moves, log_likelihood, X.shape[1])

    @torch.no_grad()
    def _log_forecast(self, X: Tensor, y: Any, lengths: Any) -> tuple[PaddedSequences, Tensor]:
        padded = self._read(X, y, lengths)
        chain, emissions = self._chain(padded)
        joint = chain.predicted[:, None] + emissions.log_proba[0]
        return padded, joint.logsumexp(0).clamp_(max=0)

    def predict_log_proba(self, X: Tensor, y: Any = None, lengths: Any = None) -> Tensor:
        """Return the logarithm (N, T, C) of `predict_proba`."""
        padded, forecast = self._log_forecast(X, y, lengths)
        return padded.shaped(forecast, -torch.inf)

    def predict_proba(self, X: Tensor, y: Any = None, lengths: Any = None) -> Tensor:
        """Return class probabilities (N, T, C), given only the labels before each row."""
        return self.predict_log_proba(X, y, lengths).exp_()

    def predict(self, X: Tensor, y: Any = None, lengths: Any = None) -> Tensor:
        """Return the likeliest class codes (N, T), given only the labels before each row."""
        padded, forecast = self._log_forecast(X, y, lengths)
        return padded.shaped(forecast.max(0).indices, -1)

    @torch.no_grad()
    def state_proba(
        self, X: Tensor, y: Any = None, lengths: Any = None, *, kind: str
    ) -> Tensor:
        """Return the probability (N, T, K) of each state at each row.

        `kind` is "predicted" (given the labels before the row), "filtered" (through the
        row) or "smoothed" (given all of them).
        """
        checks.check_choice("kind", kind, ("predicted", "filtered", "smoothed"))
        padded = self._read(X, y, lengths)
        chain, _ = self._chain(padded)
        proba = chain.smooth()[0] if kind == "smoothed" else getattr(chain, kind).exp()
        return padded.shaped(proba.clamp_(max=1), 0)

    @torch.no_grad()
    def decode(self, X: Tensor, y: Any = None, lengths: Any = None) -> Tensor:
        """Return the likeliest path of states (N, T)."""
        padded = self._read(X, y, lengths)
        return padded.shaped(self._chain(padded, best=True)[0].path()[0], -1)

    @classmethod
    def from_estimator(
        cls, estimator: ConditionalHMMClassifier, *, device: Any = None, dtype: Any = None
    ) -> Self:
        """Copy a fitted classifier.

        Parameters
        ----------
        estimator : ConditionalHMMClassifier
            With one output.
        device, dtype : default=None
            Of the parameters.

        Returns
        -------
        module : ConditionalHMM
            Its X holds the columns that the estimator reads as features, in their order
            in the estimator's X, and its y positions in `estimator.classes_`.
        """
        if not isinstance(estimator, ConditionalHMMClassifier):
            raise TypeError(
                f"from_estimator takes a ConditionalHMMClassifier, not {type(estimator)}. "
                "Of a Pipeline pass the last step, and of a search best_estimator_."
            )
        estimator._require_transitions()
        if estimator.n_outputs_ > 1:
            raise ValueError(
                f"The estimator has {estimator.n_outputs_} outputs, and the module has one. "
                "Fit it to one label, which may code the combinations."
            )
        if estimator._settings["start"] == "stationary" and estimator.transition_coef_.size:
            raise ValueError(
                "The estimator's stationary start depends on the transitions' inputs, which "
                "the module's start cannot express. Fit it with start='auto'."
            )
        layout, mask = estimator._schema, fitted_mask(estimator)
        module = cls(
            len(mask),
            n_classes=len(estimator.classes_),
            n_features=len(layout["features"]),
            **{f"{part}_features": c for part, c in zip(PARTS, layout["parts"], strict=True)},
            transition_mask=mask,
            device=device,
            dtype=dtype,
        )
        arrays = {name: getattr(estimator, f"{name}_") for name in _NAMES}
        arrays["transition_intercept"] = np.where(mask, arrays["transition_intercept"], 0)
        module.load_state_dict(
            {name: torch.tensor(arrays[name]) for name in _NAMES}, strict=False
        )
        return module

    def to_estimator(self, **parameters: Any) -> ConditionalHMMClassifier:
        """Copy the parameters to a fitted classifier, which needs no torch.

        Parameters
        ----------
        **parameters
            Further ones of the classifier, such as `classes`, which names the codes.

        Returns
        -------
        estimator : ConditionalHMMClassifier
            It takes the same stacks as X.
        """
        mask = to_numpy(self.transition_mask).copy()
        return ConditionalHMMClassifier.from_parameters(
            np.empty((1, 1, self.n_features)),
            **{name: to_numpy(getattr(self, name)) for name in _NAMES},
            **{f"{part}_features": list(read) or None for part, read in self._columns.items()},
            transition_mask=None if mask.all() else mask,
            **parameters,
        )
