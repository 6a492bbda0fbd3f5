"""The conditional hidden Markov model for class labels."""

from typing import Any

from sklearn.base import ClassifierMixin

from skhmmgmm._data.schema import like_y
from skhmmgmm._estimator import scores
from skhmmgmm._estimator.hmm_base import BaseHMM
from skhmmgmm._estimator.hmm_inference import FittedHMM
from skhmmgmm._runtime.arrays import Array
from skhmmgmm.stream import ClassifierStream


class ConditionalHMMClassifier(ClassifierMixin, BaseHMM):
    """Hidden Markov model of labels, whose transitions and emissions depend on inputs.

    The first state, each move and each label follow softmax regressions on the row's
    inputs; row t drives the move into t. Below, K is `n_components`, C the number of
    classes, and D the number of features of each part.

    Parameters
    ----------
    n_components : int, default=2
        The number of hidden states.
    sequence_col : column or list of columns, default=None
        The id of each row's sequence. Columns are given by name or position.
    time_col : column, default=None
        Each row's time: numbers, datetimes or periods, evenly spaced in a sequence.
        Without it, X is a stack of sequences if 3-D and independent rows if 2-D.
    gaps : {"raise", "split", "ignore"}, default="raise"
        At a gap in time: refuse, start a new sequence, or carry on as after one step.
    previous_label_col : column or list of columns, default=None
        Holds the previous row's label (a column for each output). Predictions then use
        the labels' history even where no y is passed, as in `cross_val_predict`.
    start : {"auto", "free", "stationary"} or array-like of shape (K,), default="auto"
        How each sequence's first state is drawn. "free" learns that from the training
        sequences, however few. "auto" adds three that begin evenly in the states
        that can reach each other, unless `alpha` is 0. "stationary" is the long-run
        distribution under the first row's transitions. Probabilities are held fixed.
    start_features : "all", list of columns or None, default=None
    transition_features : "all", list of columns or None, default="all"
    emission_features : "all", list of columns or None, default="all"
        The inputs of each part; None leaves only an intercept. "all" leaves out the
        id, time and previous-label columns.
    alpha : float, default=1.0
        The precision of a prior on the coefficients of standardised inputs, which is
        Gaussian but for its heavy tails; intercepts get a thousandth of it. 0 is maximum
        likelihood.
    transition_mask : array-like of shape (K, K), default=None
        False where the move from state i to state j is forbidden.
    classes : array-like of shape (C,), default=None
        All the labels (for several outputs, a list for each). Needed if y has missing
        labels, or a training fold can lack a class.
    n_init : "auto" or int, default="auto"
        How many starts the search compares. "auto" is 4 to 18, and with three states or
        more also tries moves away from the best.
    max_iter : int, default=1000
        The most accepted updates of any one start.
    tol : float, default=1e-8
        Stop when the estimated remaining gain in the objective per row is below this.
    warm_start : bool, default=False
        Whether `fit` continues from the fitted parameters.
    device : str, default="auto"
        "cpu", "cuda", "cuda:1" or "torch:cpu". "auto" runs a CUDA tensor where it lies
        and anything else on the CPU.
    random_state : int, RandomState or Generator, default=None
    verbose : int, default=0
        1 prints every tenth iteration, 2 every one.

    Attributes
    ----------
    classes_ : ndarray of shape (C,)
        Sorted. For several outputs this, `emission_coef_` and `emission_intercept_`
        are lists with an array for each.
    start_coef_ : ndarray of shape (K, D)
    start_intercept_ : ndarray of shape (K,)
        For a stationary start, its log-probabilities at the mean inputs.
    transition_coef_ : ndarray of shape (K, K, D)
    transition_intercept_ : ndarray of shape (K, K)
        From state i to state j at [i, j]; -inf where the move is forbidden.
    emission_coef_ : ndarray of shape (K, C, D)
    emission_intercept_ : ndarray of shape (K, C)
        Coefficients are in the units of X. States are sorted by their share of the
        training rows, largest first, unless a mask, known states, a fixed start or a
        warm start fixes their meaning.
    log_likelihood_ : float
        The total on the training data.
    objective_history_ : ndarray of shape (n_iter_,)
        The total log-likelihood plus log-prior after each iteration.
    converged_ : bool
    n_iter_ : int
    n_outputs_ : int
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features_in_,)

    Examples
    --------
    >>> from skhmmgmm import ConditionalHMMClassifier
    >>> from skhmmgmm.datasets import make_conditional_hmm
    >>> data = make_conditional_hmm(n_sequences=20, n_steps=100, random_state=0)
    >>> model = ConditionalHMMClassifier(2, random_state=0).fit(data.X, data.y)
    >>> model.predict_proba(data.X, data.y).shape
    (20, 100, 2)
    """

    def __init__(
        self,
        n_components: int = 2,
        *,
        sequence_col: Any = None,
        time_col: Any = None,
        gaps: str = "raise",
        previous_label_col: Any = None,
        start: Any = "auto",
        start_features: Any = None,
        transition_features: Any = "all",
        emission_features: Any = "all",
        alpha: float = 1.0,
        transition_mask: Any = None,
        classes: Any = None,
        n_init: int | str = "auto",
        max_iter: int = 1000,
        tol: float = 1e-8,
        warm_start: bool = False,
        device: str = "auto",
        random_state: Any = None,
        verbose: int = 0,
    ) -> None:
        self.n_components = n_components
        self.sequence_col = sequence_col
        self.time_col = time_col
        self.gaps = gaps
        self.previous_label_col = previous_label_col
        self.start = start
        self.start_features = start_features
        self.transition_features = transition_features
        self.emission_features = emission_features
        self.alpha = alpha
        self.transition_mask = transition_mask
        self.classes = classes
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.warm_start = warm_start
        self.device = device
        self.random_state = random_state
        self.verbose = verbose

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def _emission_settings(self) -> dict[str, Any]:
        return {"family": None, "covariance_type": None}

    def predict_proba(self, X: Any, y: Any = None) -> Any:
        """Return each row's class probabilities, given only the labels before it.

        Parameters
        ----------
        X : table or stack
        y : array-like of shape (n_rows,) or (n_sequences, n_steps), default=None
            The labels that are known; a missing tail gives a multi-step forecast.
            Without y none is, except through `previous_label_col`.

        Returns
        -------
        proba : array of shape (n_rows, C) or (n_sequences, n_steps, C)
            For several outputs, a list of these.
        """
        return like_y(self._per_row(X, y, FittedHMM.proba), self._schema)

    def predict_log_proba(self, X: Any, y: Any = None) -> Any:
        """Return the logarithm of `predict_proba`.

        Parameters
        ----------
        X, y : as in `predict_proba`

        Returns
        -------
        log_proba : array of shape (n_rows, C) or (n_sequences, n_steps, C)
        """
        return like_y(self._per_row(X, y, FittedHMM.log_proba), self._schema)

    def predict(self, X: Any, y: Any = None) -> Array:
        """Return each row's likeliest label, given only the labels before it.

        Parameters
        ----------
        X, y : as in `predict_proba`

        Returns
        -------
        labels : array of shape (n_rows,) or (n_sequences, n_steps)
            With a further axis for several outputs.
        """
        return self._per_row(X, y, FittedHMM.labels)

    def emission_proba(self, X: Any) -> Any:
        """Return P(label | state) at each row.

        Parameters
        ----------
        X : table or stack
            Its order is not used.

        Returns
        -------
        proba : array of shape (n_rows, K, C) or (n_sequences, n_steps, K, C)
            For several outputs, a list of these.
        """
        return like_y(self._tables(X, "emission"), self._schema)

    def stream(self) -> ClassifierStream:
        """Return a filter that follows one sequence live, in constant memory.

        Returns
        -------
        stream : ClassifierStream
            Call its `predict_proba(x)` for the next row, and then `update(x, y)`.
        """
        return ClassifierStream(self)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the accuracy of `predict(X, y)` on the rows that have a label.

        Each row is predicted from the labels before it. A label that is not in `classes_`
        counts as wrong, and tells later rows nothing.

        Parameters
        ----------
        X, y : as in `fit`
            With several outputs, a row is right if all its known labels are.
        sample_weight : array-like shaped like one output of y, default=None

        Returns
        -------
        accuracy : float
        """
        return scores.accuracy(self._tallies(X, y, scores.sum_misses, sample_weight))
