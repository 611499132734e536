"""The gap statistic against the number of clusters."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator

from skunsup.model_selection import GapResult, gap_statistic
from skunsup.model_selection._gap import one_standard_error_rule
from skunsup.plot._canvas import axes_for
from skunsup.plot._groups import PALETTE


@dataclass(eq=False, repr=False)
class GapDisplay:
    """The gap statistic with its standard errors, and the number of clusters that it chooses.

    Parameters
    ----------
    result : GapResult
        From :func:`~skunsup.model_selection.gap_statistic`.

    Attributes
    ----------
    errorbar_ : matplotlib ErrorbarContainer
        The curve and its bars.
    best_line_ : matplotlib Line2D
        The vertical line at ``result.best_n_clusters``.
    ax_ : matplotlib Axes
    figure_ : matplotlib Figure

    Examples
    --------
    >>> from sklearn.datasets import make_blobs
    >>> from skunsup import LloydKMeans
    >>> from skunsup.plot import GapDisplay
    >>> X, _ = make_blobs(150, centers=[[0, 0], [9, 0], [20, 0]], random_state=0)
    >>> display = GapDisplay.from_estimator(LloydKMeans(), X, n_references=5, random_state=0)
    >>> display.result.best_n_clusters
    3
    """

    result: GapResult

    @classmethod
    def from_estimator(
        cls, estimator: BaseEstimator, X: ArrayLike, ax: Axes | None = None, **options: Any
    ) -> Self:
        """Compute the gap statistic and draw it.

        Parameters
        ----------
        estimator : clusterer or Pipeline
            It need not be fitted.
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The data.
        ax : matplotlib Axes, default=None
            Where to draw; by default, in a new figure.
        **options
            Passed to :func:`~skunsup.model_selection.gap_statistic`.

        Returns
        -------
        display : GapDisplay
        """
        return cls(gap_statistic(estimator, X, **options)).plot(ax)

    def plot(self, ax: Axes | None = None) -> Self:
        """Draw the display.

        Parameters
        ----------
        ax : matplotlib Axes, default=None
            Where to draw; by default, in a new figure.

        Returns
        -------
        display : GapDisplay
        """
        sizes, gap, std_error, best = self.result
        ax = axes_for(ax, 5.5, 3.8)
        self.errorbar_ = ax.errorbar(
            sizes, gap, std_error, fmt="o-", color=PALETTE[0], markersize=4, capsize=2, elinewidth=1
        )
        self.best_line_ = ax.axvline(best, color=PALETTE[5], linestyle="--", linewidth=1, zorder=1)
        is_overruled = (
            best == 1 and one_standard_error_rule(np.asarray(gap), np.asarray(std_error)) > 0
        )
        ax.annotate(
            "K = 1: a single cloud can give this rise" if is_overruled else f"K = {best}",
            (best, 1),
            (0, 2),
            xycoords=ax.get_xaxis_transform(),
            textcoords="offset points",
            ha="left" if is_overruled else "center",
            va="bottom",
            color=PALETTE[5],
        )
        ax.set(xlabel="Number of clusters", ylabel="Gap statistic")
        ax.xaxis.set_major_locator(
            MaxNLocator(12, integer=True, steps=[1, 2, 5, 10], min_n_ticks=1)
        )
        self.ax_, self.figure_ = ax, ax.figure
        return self
