"""The record of an automatic choice."""

from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray


@dataclass(frozen=True, eq=False)
class Selection:
    """What an automatic choice compared. It is the ``selection_`` of the fitted estimator.

    Attributes
    ----------
    params : list of dict
        Each candidate, as the parameters that would give it.
    scores : ndarray of shape (n_candidates,)
        Higher is better.
    best_index : int
        The candidate that was chosen.
    close : ndarray of int
        The candidates that the data cannot tell from the best, which is among them.
    """

    params: list[dict[str, Any]]
    scores: NDArray
    best_index: int
    close: NDArray

    def __repr__(self) -> str:
        return (
            f"Selection(best={self.params[self.best_index]}, "
            f"score={self.scores[self.best_index]:.3g}, "
            f"{len(self.close)} close of {len(self.params)} candidates)"
        )


Selection.__module__ = "skunsup.model_selection"  # The name that pickles hold.
