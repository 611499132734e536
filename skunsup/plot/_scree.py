"""How the variance is shared among the principal components."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, PercentFormatter
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator

from skunsup._steps import fitted_steps
from skunsup.plot._canvas import axes_for
from skunsup.plot._groups import PALETTE
from skunsup.plot._inputs import last_reduction


@dataclass(eq=False, repr=False)
class ScreeDisplay:
    """The share of variance that each principal component explains, and their running total.

    Parameters
    ----------
    explained_variance_ratio : array-like of shape (n_components,)
        The shares, from 0 to 1.

    Attributes
    ----------
    line_ : matplotlib Line2D
        Each component's share.
    cumulative_line_ : matplotlib Line2D or None
        The running total.
    ax_ : matplotlib Axes
    figure_ : matplotlib Figure

    Examples
    --------
    >>> from skunsup import DeflationPCA
    >>> from skunsup.datasets import load_usarrests
    >>> from skunsup.plot import ScreeDisplay
    >>> pca = DeflationPCA(scale=True).fit(load_usarrests().data)
    >>> ScreeDisplay.from_estimator(pca).cumulative_line_.get_ydata().round(2)
    array([0.62, 0.87, 0.96, 1.  ])
    """

    explained_variance_ratio: ArrayLike

    @classmethod
    def from_estimator(
        cls,
        estimator: BaseEstimator,
        X: object = None,
        ax: Axes | None = None,
        *,
        cumulative: bool = True,
    ) -> Self:
        """Draw the shares of a fitted PCA.

        Parameters
        ----------
        estimator : fitted estimator or Pipeline
            A model with ``explained_variance_ratio_``, or a Pipeline with one in it.
        X : ignored
            The shares are those of the training rows.
        ax : matplotlib Axes, default=None
            Where to draw; by default, in a new figure.
        cumulative : bool, default=True
            Draw the running total too.

        Returns
        -------
        display : ScreeDisplay
        """
        steps = fitted_steps(estimator)
        pca = steps[last_reduction(steps, "explained_variance_ratio_")]
        return cls(pca.explained_variance_ratio_).plot(ax, cumulative=cumulative)

    def plot(self, ax: Axes | None = None, *, cumulative: bool = True) -> Self:
        """Draw the display.

        Parameters
        ----------
        ax : matplotlib Axes, default=None
            Where to draw; by default, in a new figure.
        cumulative : bool, default=True
            Draw the running total too. Without it, small shares are easier to read.

        Returns
        -------
        display : ScreeDisplay
        """
        shares = np.asarray(self.explained_variance_ratio)
        numbers = np.arange(1, len(shares) + 1)
        ax = axes_for(ax, 5.5, 3.8)
        size = np.clip(150 / len(shares), 0, 5) if len(shares) <= 100 else 0
        style: dict[str, Any] = {"markersize": size, "clip_on": False, "zorder": 3}
        (self.line_,) = ax.plot(numbers, shares, "o-", color=PALETTE[0], **style)
        self.cumulative_line_ = None
        if cumulative:
            (self.cumulative_line_,) = ax.plot(
                numbers, shares.cumsum(), "s--", color=PALETTE[1], **style
            )
            lines = [self.cumulative_line_, self.line_]
            ax.legend(lines, ["Cumulative", "Each component"], frameon=False, loc="best")
        ax.set(xlabel="Principal component", ylabel="Variance explained")
        ax.set_xlim(1 - max(0.3, 0.02 * len(shares)), max(len(shares) + 0.3, 1.02 * len(shares)))
        ax.set_ylim(bottom=0)
        ax.xaxis.set_major_locator(
            MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10], min_n_ticks=1)
        )
        ax.yaxis.set_major_formatter(PercentFormatter(1))
        ax.grid(axis="y", color="0.92")
        self.ax_, self.figure_ = ax, ax.figure
        return self
