"""The scores of the candidates that a choice compared."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import cycle
from numbers import Real
from textwrap import fill
from typing import Any, Self

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, NullFormatter
from numpy.typing import NDArray
from sklearn.base import BaseEstimator
from sklearn.pipeline import Pipeline

from skunsup._steps import fitted_steps
from skunsup.model_selection import Selection, StabilityResult
from skunsup.plot._canvas import AS_TYPED, INK, add_legend, axes_for
from skunsup.plot._groups import PALETTE

SIZES = {"n_clusters": "Number of clusters", "n_components": "Number of components"}
LONG_RANGE = 40  # Sizes that span so many times their least get a logarithmic axis.


@dataclass(eq=False, repr=False)
class SelectionDisplay:
    """Each candidate's score against its size, with a curve for each other setting.

    The best is ringed. Filled markers are the candidates that the data cannot tell from it.

    Parameters
    ----------
    selection : Selection
        The ``selection_`` of an automatic choice.
    score_name : str, default="Score"
        The label of the vertical axis.

    Attributes
    ----------
    lines_ : list of matplotlib Line2D
        The curves.
    best_marker_ : matplotlib Line2D
        The ring.
    ax_ : matplotlib Axes
    figure_ : matplotlib Figure

    Examples
    --------
    >>> from sklearn.datasets import make_blobs
    >>> from skunsup import LloydKMeans
    >>> from skunsup.plot import SelectionDisplay
    >>> X, _ = make_blobs(150, centers=[[0, 0], [9, 0], [20, 0]], random_state=0)
    >>> display = SelectionDisplay.from_estimator(LloydKMeans("auto").fit(X))
    >>> display.ax_.get_title()
    'Best: n_clusters=3'
    """

    selection: Selection
    score_name: str = "Score"

    @classmethod
    def from_estimator(cls, estimator: BaseEstimator, ax: Axes | None = None) -> Self:
        """Draw what a fitted estimator compared.

        Parameters
        ----------
        estimator : estimator, Pipeline or search
            One that was fitted with ``"auto"``, or a fitted search such as ``GridSearchCV``. In a
            search, a candidate is close if it trails by under two standard errors over the folds.
        ax : matplotlib Axes, default=None
            Where to draw; by default, in a new figure.

        Returns
        -------
        display : SelectionDisplay
        """
        last = estimator[-1] if isinstance(estimator, Pipeline) else estimator
        if hasattr(last, "cv_results_"):
            return cls(from_search(last), "Mean test score").plot(ax)
        for step in reversed(fitted_steps(estimator)):
            if hasattr(step, "selection_"):
                return cls(step.selection_).plot(ax)
        raise ValueError(
            f"This {type(estimator).__name__} made no choice, so it has no selection_. Fit it with "
            "a size of 'auto', or pass a fitted search."
        )

    @classmethod
    def from_stability(cls, results: Mapping[int, StabilityResult], ax: Axes | None = None) -> Self:
        """Draw how stable the clusters of each size are, on average.

        Parameters
        ----------
        results : dict
            From each number of clusters to its result of
            :func:`~skunsup.model_selection.cluster_stability`. The largest of the most stable
            sizes is ringed, and those whose every cluster is above 0.85 are filled.
        ax : matplotlib Axes, default=None
            Where to draw; by default, in a new figure.

        Returns
        -------
        display : SelectionDisplay
        """
        sizes = sorted(results)
        scores = np.array([np.nanmean(results[size].jaccard) for size in sizes])
        best = len(sizes) - 1 - int(scores[::-1].argmax())
        stable = np.flatnonzero([np.nanmin(results[size].jaccard) > 0.85 for size in sizes])
        params = [{"n_clusters": size} for size in sizes]
        selection = Selection(params, scores, best, np.union1d(stable, [best]))
        return cls(selection, "Mean Jaccard index").plot(ax)

    def plot(self, ax: Axes | None = None) -> Self:
        """Draw the display.

        Parameters
        ----------
        ax : matplotlib Axes, default=None
            Where to draw; by default, in a new figure.

        Returns
        -------
        display : SelectionDisplay
        """
        params, best = self.selection.params, self.selection.best_index
        scores, varied = np.asarray(self.selection.scores, float), varied_names(params)
        size_name = horizontal_name(params, varied)
        curves = defaultdict(list)
        for i, candidate in enumerate(params):
            others = [name for name in varied if name != size_name] if size_name else []
            curves[describe(candidate, others)].append(i)
        ax = axes_for(ax, 5.5 if len(curves) == 1 else 8, 3.8)
        x = np.array([p[size_name] for p in params]) if size_name else np.arange(len(params))

        self.lines_, colors = [], [c for c, _ in zip(cycle(PALETTE), curves, strict=False)]
        for rows, color in zip(curves.values(), colors, strict=True):
            rows.sort(key=x.__getitem__)
            style = "o-" if size_name else "o"
            self.lines_ += ax.plot(x[rows], scores[rows], style, color=color, ms=4, mfc="white")
            close = np.intersect1d(rows, self.selection.close).astype(int)
            ax.plot(x[close], scores[close], "o", color=color, ms=4, zorder=3)
        (self.best_marker_,) = ax.plot(x[best], scores[best], "o", color=INK, ms=11, mfc="none")

        if size_name:
            label_sizes(ax, size_name, x)
        else:
            names = [describe(candidate, varied, "\n") for candidate in params]
            ax.set_xticks(x, names, rotation=0 if len(names) <= 4 else 90, size=8, **AS_TYPED)
        if len(curves) > 1:
            add_legend(ax, list(curves), np.array(colors))
        ax.set_ylabel(self.score_name, **AS_TYPED)
        ax.set_title(fill(f"Best: {describe(params[best], varied)}", 70), size=10, **AS_TYPED)
        self.ax_, self.figure_ = ax, ax.figure
        return self


def from_search(search: BaseEstimator) -> Selection:
    results = search.cv_results_
    name = search.refit if isinstance(search.refit, str) else "score"
    if f"mean_test_{name}" not in results:
        raise ValueError("The search has several scores. Name the one to draw, with refit=.")
    scores = results[f"mean_test_{name}"]
    best = int(getattr(search, "best_index_", np.nanargmax(scores)))
    folds = np.array([results[f"split{i}_test_{name}"] for i in range(search.n_splits_)])
    errors = (folds[:, [best]] - folds).std(axis=0) / np.sqrt(max(len(folds) - 1, 1))
    close = np.flatnonzero(scores[best] - scores <= 2 * errors)
    return Selection(results["params"], scores, best, close)


def varied_names(params: Sequence[dict[str, Any]]) -> list[str]:
    names = list(dict.fromkeys(name for candidate in params for name in candidate))
    return [name for name in names if len({repr(p.get(name)) for p in params}) > 1] or names


def horizontal_name(params: Sequence[dict[str, Any]], varied: list[str]) -> str | None:
    """The parameter that is a number in every candidate, and has the most values."""
    numeric = [name for name in varied if all(isinstance(p.get(name), Real) for p in params)]
    return max(numeric, key=lambda name: len({p[name] for p in params}), default=None)


def describe(candidate: dict[str, Any], names: list[str], separator: str = ", ") -> str:
    shown = (name for name in names if candidate.get(name) is not None)
    return separator.join(f"{name}={candidate[name]}" for name in shown) or "None"


def label_sizes(ax: Axes, name: str, x: NDArray) -> None:
    ax.set_xlabel(SIZES.get(name.rpartition("__")[2], name), **AS_TYPED)
    if 0 < x.min() <= x.max() / LONG_RANGE:
        ax.set_xscale("log")
        if x.dtype.kind == "i" and x.max() <= 2000:
            ticks = [t for t in np.outer([1, 10, 100, 1000], [1, 2, 5]).flat if t <= x.max()]
            ax.set_xticks(ticks := [t for t in ticks if t >= x.min()], map(str, ticks))
        ax.xaxis.set_minor_formatter(NullFormatter())
    elif x.dtype.kind == "i":
        locator = MaxNLocator(12, integer=True, steps=[1, 2, 5, 10], min_n_ticks=1)
        ax.xaxis.set_major_locator(locator)
