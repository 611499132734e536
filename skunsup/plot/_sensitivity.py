"""The agreement between clusterings as a heat map."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator

from skunsup.model_selection import SensitivityResult, cluster_sensitivity
from skunsup.plot._canvas import AS_TYPED, axes_for, longest_inches, points_across, size_to_fit

MAX_SETTINGS_WITH_VALUES = 16


@dataclass(eq=False, repr=False)
class SensitivityDisplay:
    """The adjusted Rand index between the clusterings under every two settings.

    Rows are named after the values that vary, and the columns repeat the rows' numbers, which
    are positions in ``result.params``.

    Parameters
    ----------
    result : SensitivityResult
        From :func:`~skunsup.model_selection.cluster_sensitivity`.

    Attributes
    ----------
    image_ : matplotlib AxesImage
        The heat map.
    texts_ : list of matplotlib Text
        The values, row by row, for up to 16 settings.
    ax_ : matplotlib Axes
    figure_ : matplotlib Figure

    Examples
    --------
    >>> from skunsup import LinkageClustering
    >>> from skunsup.datasets import load_usarrests
    >>> from skunsup.plot import SensitivityDisplay
    >>> X, grid = load_usarrests().data, {"linkage": ["ward", "single"]}
    >>> display = SensitivityDisplay.from_estimator(LinkageClustering(3), X, param_grid=grid)
    >>> [label.get_text() for label in display.ax_.get_yticklabels()]
    ['ward  (0)', 'single  (1)']
    """

    result: SensitivityResult

    @classmethod
    def from_estimator(
        cls,
        estimator: BaseEstimator,
        X: ArrayLike,
        param_grid: Mapping[str, Any] | Sequence[Mapping[str, Any]],
        ax: Axes | None = None,
        **options: Any,
    ) -> Self:
        """Cluster under each setting and draw the agreement.

        Parameters
        ----------
        estimator : clusterer or Pipeline
            It need not be fitted.
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The data.
        param_grid : dict or list of dicts
            The settings to compare.
        ax : matplotlib Axes, default=None
            Where to draw; by default, in a new figure.
        **options
            Passed to :func:`~skunsup.model_selection.cluster_sensitivity`.

        Returns
        -------
        display : SensitivityDisplay
        """
        return cls(cluster_sensitivity(estimator, X, param_grid, **options)).plot(ax)

    def plot(self, ax: Axes | None = None) -> Self:
        """Draw the display.

        Parameters
        ----------
        ax : matplotlib Axes, default=None
            Where to draw; by default, in a new figure.

        Returns
        -------
        display : SensitivityDisplay
        """
        agreement, count = self.result.agreement, len(self.result.params)
        names = [f"{name}  ({i})" for i, name in enumerate(setting_names(self.result.params))]
        side = np.clip(0.42 * count, 2.4, max(6, 0.13 * count))
        ax = axes_for(ax, side + longest_inches(names) + 1.0, side + 0.3)
        self.image_ = ax.imshow(agreement, cmap="Blues", vmin=0, vmax=1, aspect="auto")
        ax.figure.colorbar(self.image_, ax=ax, aspect=25, pad=0.03, label="Adjusted Rand index")

        length = min(points_across(ax))
        size = size_to_fit(count, length)
        ax.set_yticks(range(count), names, fontsize=size, **AS_TYPED)
        ax.set_xticks(range(count), [f"({i})" for i in range(count)], fontsize=size)
        ax.tick_params(length=0)
        ax.tick_params(axis="x", rotation=90 if count > MAX_SETTINGS_WITH_VALUES else 0)
        ax.spines[:].set_visible(False)
        self.texts_ = []
        if count <= MAX_SETTINGS_WITH_VALUES:
            for (row, column), value in np.ndenumerate(agreement):
                text = ax.text(column, row, f"{value:z.2f}", ha="center", va="center")
                text.set(size=size_to_fit(2.6 * count, length), color="w" if value > 0.6 else "k")
                self.texts_.append(text)
        self.ax_, self.figure_ = ax, ax.figure
        return self


def setting_names(settings: list[dict[str, Any]]) -> list[str]:
    """Name each setting by what sets it apart, with no step's name unless that is needed."""
    names = {name for each in settings for name in each}
    varying = {name for name in names if len({repr(each.get(name, ...)) for each in settings}) > 1}
    short = {name: name.rpartition("__")[2] for name in varying or names}
    uses = Counter(short.values())
    return [
        ", ".join(
            choice_text(short[name], value) if uses[short[name]] == 1 else f"{name}={value}"
            for name, value in each.items()
            if name in short
        )
        or "as given"
        for each in settings
    ]


def choice_text(name: str, value: object) -> str:
    """A word or an estimator is written alone, and a number after its parameter's name."""
    if isinstance(value, str | None):
        return f"no {name}" if value in ("passthrough", None) else str(value)
    text = " ".join(getattr(value, "__name__", str(value)).split())
    if isinstance(value, BaseEstimator):
        return text.removesuffix("()")
    return f"{name}={value:.6g}" if isinstance(value, float | np.floating) else f"{name}={text}"
