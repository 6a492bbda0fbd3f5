"""What turns one output of y into a column of targets for a core, and back."""

from typing import Any, Protocol

from numpy.typing import NDArray

NOT_SHIFTED = (
    "previous_label_col does not match y shifted by one row within each sequence. A "
    "column that holds the row's own label would leak it into the prediction. Build it "
    "in time order, as df.groupby(id)[label].shift() does, after any rows are dropped."
)
FILLED_IN = (
    "previous_label_col has a label or outcome where y, one row earlier, is missing. "
    "Predictions would take it as observed. Leave it missing there too."
)


class Codec(Protocol):
    """One output. Its targets are real numbers, with NaN where y is missing.

    Its history is a plain dict that maps a `previous_label_col` to targets.
    """

    def encode(self, column: Any) -> NDArray:
        """Return a column's targets; refuse values that the model cannot have."""

    def encode_one(self, value: Any) -> float:
        """Return one value's target."""

    def encode_for_score(self, column: Any) -> tuple[NDArray, NDArray]:
        """Return targets to compare predictions with, and those to use as the past.

        A value that the model cannot have is wrong in the first and missing in the second.
        """

    def decode(self, targets: NDArray) -> NDArray:
        """Return y's values."""

    def summarise_history(self, previous: Any, earlier: NDArray, current: NDArray) -> Any:
        """Summarise some rows' previous-label values, and the targets before and at them."""

    def learn_history(self, summaries: list[Any]) -> dict[str, Any]:
        """Check that the column is the shifted output, and return how it maps to that."""

    def identity_history(self) -> dict[str, Any]:
        """Return the map of a column that holds y's values as they are."""

    def encode_history(self, previous: Any, history: dict[str, Any]) -> NDArray:
        """Return the targets that previous-label values stand for."""
