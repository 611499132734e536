"""Sources or activations over time."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from numbers import Real
from typing import Any, Self

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike, NDArray
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.utils import check_array, check_scalar

from skunsup._steps import fitted_steps, transform_through
from skunsup.plot._curves import stack_curves
from skunsup.plot._groups import PALETTE, check_one_each
from skunsup.plot._inputs import chosen, component_names


@dataclass(eq=False, repr=False)
class SignalsDisplay:
    """Signals over time, stacked, each scaled to fill its lane.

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
    names: Any = None
    sampling_rate: float | None = None
    times: Any = None

    @classmethod
    def from_estimator(
        cls,
        estimator: BaseEstimator,
        X: Any,
        ax: Axes | None = None,
        *,
        names: Any = None,
        sampling_rate: float | None = None,
        times: Any = None,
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
            times=index_times(X) if times is None and sampling_rate is None else times,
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
        signals = check_array(
            self.signals, accept_sparse="csr", ensure_all_finite="allow-nan", ensure_2d=False
        )
        signals = signals.reshape(signals.shape[0], -1)
        n_rows, n_signals = signals.shape
        names = self.names
        names = list(getattr(self.signals, "columns", range(n_signals)) if names is None else names)
        if len(names) != n_signals:
            raise ValueError(f"names has {len(names)} entries. Give one for each of {n_signals}.")
        times, title = self._time_axis(n_rows)
        rows, columns = rows_within(times, window), chosen(components, n_signals)
        curves = signals[np.ix_(rows, columns)].T
        ax, self.lines_ = stack_curves(
            ax,
            times[rows],
            curves.toarray() if sparse.issparse(curves) else curves.astype(np.float64),
            [str(names[i]) for i in columns],
            [PALETTE[0]] * len(columns),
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
        check_one_each(times, "times", n_rows)
        if getattr(getattr(times, "dtype", None), "tz", None):  # The time on the local clock.
            times = getattr(times, "dt", times).tz_localize(None)
        times = np.asarray(times)
        if times.dtype.kind == "m":
            return times / np.timedelta64(1, "s"), "Time (s)"
        return times, "Time"


def index_times(X: Any) -> Any:
    index: Any = getattr(X, "index", None)
    return index if getattr(getattr(index, "dtype", None), "kind", "O") in "fmM" else None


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
