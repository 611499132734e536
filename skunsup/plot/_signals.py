"""Sources or activations over time."""

from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY, dataclass
from numbers import Real
from typing import Any, Self

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike, NDArray
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.utils import check_scalar

from skunsup._labels import aligned, as_numbers, check_one_each, index_of
from skunsup._steps import fitted_steps, transform_through
from skunsup.inspection._names import checked_names, frame_names
from skunsup.plot._curves import limits_of, stack_curves
from skunsup.plot._groups import PALETTE
from skunsup.plot._inputs import as_floats, chosen, component_names


@dataclass(eq=False, repr=False)
class SignalsDisplay:
    """Signals over time, stacked, each scaled to fill its lane, with its range beside it.

    Parameters
    ----------
    signals : array-like or sparse matrix of shape (n_samples, n_signals)
        A column for each signal: a model's output, or the recording itself.
    names : sequence of str, default=None
        The names of the signals; by default a frame's columns, or their positions.
    sampling_rate : float, default=None
        Rows per second. The time axis is then in seconds.
    times : array-like of shape (n_samples,), default=None
        The time of each row, as numbers, dates or durations. With neither this nor
        ``sampling_rate``, a frame's index is used unless it is of integers or text.

    Attributes
    ----------
    lines_ : list of matplotlib Line2D
        The curves, from the top down.
    ax_ : matplotlib Axes
    figure_ : matplotlib Figure

    Examples
    --------
    >>> import numpy as np
    >>> from skunsup import FastICAEstimator
    >>> from skunsup.plot import SignalsDisplay
    >>> X = np.random.default_rng(0).laplace(size=(1000, 2)) @ [[1, 2], [1, -1]]
    >>> ica = FastICAEstimator(random_state=0).fit(X)
    >>> display = SignalsDisplay.from_estimator(ica, X, sampling_rate=100, window=(2, 4))
    >>> len(display.lines_[0].get_xdata())
    201
    """

    signals: ArrayLike
    _: KW_ONLY
    names: Iterable | None = None
    sampling_rate: float | None = None
    times: ArrayLike | None = None

    @classmethod
    def from_estimator(
        cls,
        estimator: BaseEstimator,
        X: ArrayLike,
        ax: Axes | None = None,
        *,
        names: Iterable | None = None,
        sampling_rate: float | None = None,
        times: ArrayLike | None = None,
        window: Sequence[Any] | None = None,
        components: int | Sequence[int] = 40,
    ) -> Self:
        """Draw what a fitted transformer makes of a recording.

        Parameters
        ----------
        estimator : fitted transformer or Pipeline
            Such as ``FastICAEstimator`` for sources, or ``NNMF`` for activations.
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The recording, with a row for each moment.
        ax : matplotlib Axes, default=None
            Where to draw; by default, in a new figure.
        names, sampling_rate, times : default=None
            See :class:`SignalsDisplay`.
        window, components
            See :meth:`plot`.

        Returns
        -------
        display : SignalsDisplay
        """
        steps = fitted_steps(estimator)
        signals = transform_through(steps, X)
        return cls(
            signals,
            names=component_names(steps[-1], signals.shape[1]) if names is None else names,
            sampling_rate=sampling_rate,
            times=index_times(X)
            if times is None and sampling_rate is None
            else aligned(times, index_of(X), "times"),
        ).plot(ax, window=window, components=components)

    def plot(
        self,
        ax: Axes | None = None,
        *,
        window: Sequence[Any] | None = None,
        components: int | Sequence[int] = 40,
    ) -> Self:
        """Draw the display.

        Parameters
        ----------
        ax : matplotlib Axes, default=None
            Where to draw; by default, in a new figure.
        window : (start, stop), default=None
            The first and last time to draw, in the unit of the time axis. None is no limit.
        components : int or sequence of int, default=40
            Which signals to draw: the first so many, or those at these positions.

        Returns
        -------
        display : SignalsDisplay
        """
        signals = as_floats(
            self.signals,
            "signals",
            accept_sparse="csr",
            ensure_all_finite="allow-nan",
            ensure_2d=False,
        )
        signals = signals.reshape(signals.shape[0], -1)
        n_rows, n_signals = signals.shape
        given = frame_names(self.signals) if self.names is None else self.names
        names = checked_names(range(n_signals) if given is None else given, n_signals, "names")
        times, title = self._time_axis(n_rows)
        rows, columns = rows_within(times, window), chosen(components, n_signals)
        curves = signals[np.ix_(rows, columns)].T
        curves = (curves.toarray() if sparse.issparse(curves) else curves).astype(np.float64)
        ax, self.lines_ = stack_curves(
            ax, times[rows], curves, limits_of(curves), names[columns], [PALETTE[0]] * len(columns)
        )
        ax.set_xlabel(title)
        self.ax_, self.figure_ = ax, ax.figure
        return self

    def _time_axis(self, n_rows: int) -> tuple[NDArray, str]:
        if self.sampling_rate is not None:
            if self.times is not None:
                raise ValueError("Both times and sampling_rate are given. Give one of them.")
            rate = self.sampling_rate
            check_scalar(rate, "sampling_rate", Real, min_val=0, include_boundaries="neither")
            return np.arange(n_rows) / rate, "Time (s)"
        times = index_times(self.signals) if self.times is None else self.times
        if times is None:
            return np.arange(n_rows), "Sample"
        times = aligned(times, index_of(self.signals), "times")
        check_one_each(times, "times", n_rows)
        numbers = as_numbers(times)
        if numbers is not None and numbers.dtype.kind == "m":
            return numbers / np.timedelta64(1, "s"), "Time (s)"
        return np.asarray(times) if numbers is None else numbers, "Time"


def index_times(X: object) -> ArrayLike | None:
    index = index_of(X)
    return index if index is not None and index.dtype.kind in "fmM" else None


def rows_within(times: NDArray, window: Sequence[Any] | None) -> NDArray:
    if window is None:
        return np.arange(len(times))
    if np.shape(window) != (2,):
        raise ValueError(f"window={window!r} is not a pair. Give (start, stop).")
    start, stop = np.array(window, dtype=times.dtype if times.dtype.kind == "M" else float)
    rows = np.flatnonzero(~((times < start) | (times > stop)))  # None has become NaN.
    if len(rows) < 2:
        raise ValueError(
            f"window={window!r} holds {len(rows)} rows. "
            f"Choose a stretch between {times.min()} and {times.max()}."
        )
    return rows
