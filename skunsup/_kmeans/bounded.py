"""Lloyd's algorithm with bounds on the number of rows in each cluster."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from skunsup._core.base.progress import Advance, silent
from skunsup._core.data.blocks import Block, as_block, as_table
from skunsup._core.neighbors.nearest import write_nearest
from skunsup._core.neighbors.screen import frame_around, make_screen
from skunsup._kmeans.acceleration import MOMENTUM
from skunsup._kmeans.convergence import Stopping
from skunsup._kmeans.partition import as_published
from skunsup._kmeans.size_bounds import THINNING, SizeBounds
from skunsup._kmeans.sums import ClusterSums, anchors_at, measure, tally
from skunsup._kmeans.transport import Transport
from skunsup._kmeans.weighted_rows import WeightedRows

_LEAST_SAMPLE, _LEAST_INNER = 6, 100  # Rows for each cluster.
_EDGE_STEPS = 30  # Between two steps on all rows.
# Steps with no new low in the inertia, after which shortcuts stop, and after which the run does.
_SHORTCUTS_PATIENCE, _PATIENCE = 10, 60


class Problem(NamedTuple):
    """The rows X, with these weights, are those of the `data` or some of them."""

    X: Block
    weights: NDArray
    data: WeightedRows
    bounds: SizeBounds
    inner: tuple[NDArray, NDArray] | None = (
        None  # The means and masses of rows that are held fixed.
    )

    def subset(self, rows: NDArray, bounds: SizeBounds) -> "Problem":
        return Problem(as_block(as_table(self.X)[rows]), self.weights[rows], self.data, bounds)

    def means(self, sums: ClusterSums, centres: NDArray) -> NDArray:
        means = sums.means(anchors_at(centres, self.data.rows.is_sparse), centres)
        if self.inner:
            inner_means, mass = self.inner
            means += (inner_means - means) * (mass / np.where(mass, mass + sums.mass, 1))[:, None]
        return as_published(means, self.data)


class BoundedRun(NamedTuple):
    centres: NDArray
    transport: Transport
    sums: ClusterSums
    n_iter: int
    converged: bool


def bounded_lloyd(
    problem: Problem,
    centres: NDArray,
    prices: NDArray,
    stopping: Stopping,
    advance: Advance = silent,
    *,
    accelerate: bool,
) -> BoundedRun:
    """Weights act on the means only, so that a row's cluster depends on nothing but its values."""
    X, weights, data, bounds, _ = problem
    frame = frame_around(centres, X.dtype, data.rows.is_sparse, data.magnitude)
    convergence, forecast = _Convergence(data, stopping), _PriceForecast(centres, bounds)
    means, labels, n_iter = centres, np.full(1, -1), 0
    while True:
        transport = Transport(X, centres, frame, prices, bounds)
        sums = ClusterSums(measure(X, transport.labels, weights, centres))
        earlier_means, means = means, problem.means(sums, centres)

        run = BoundedRun(centres, transport, sums, n_iter, converged=True)
        if convergence.is_reached(run, means):
            return run
        if n_iter == stopping.max_iter:
            gain = np.square(means - centres).sum(axis=1) @ sums.mass
            return run._replace(converged=stopping.is_negligible(gain, sums.inertia.sum()))

        centres, n_iter = means, n_iter + 1
        has_time = problem.inner or n_iter < 0.75 * stopping.max_iter  # To end with plain steps.
        if convergence.is_lost:
            centres = convergence.best_centres
        elif accelerate and has_time and n_iter > 1 and convergence.is_descending():
            if settled := _settle_the_edges(problem, run, labels, means, stopping, advance):
                centres, transport, n_iter = (
                    settled.centres,
                    settled.transport,
                    n_iter + settled.n_iter,
                )
                means, forecast = centres, _PriceForecast(centres, bounds)
                convergence.labellings.clear()
            elif np.vdot(means - run.centres, means - earlier_means) > 0:
                centres = as_published(means + MOMENTUM * (means - earlier_means), data)
                convergence.labellings.clear()
        prices, labels = forecast.for_centres(centres, transport.prices), run.transport.labels
        advance()


class _Convergence:
    """The assignment ignores the weights, so with unequal ones a step can raise the inertia.

    Steps can then go round in a circle, which any earlier labelling shows, wander for ever, or end
    far above where they have been.
    """

    def __init__(self, data: WeightedRows, stopping: Stopping) -> None:
        self._rounding, self._stopping = data.rounding, stopping
        self.labellings: list[int] = []  # Since the last step that was not plain.
        self.is_last_step = False
        self.best_centres, self._least_inertia, self._best_iter = np.empty(0), np.inf, 0
        self._n_stalled = 0  # Steps since those.
        self.is_lost = False  # Whether to end with a step back to them.

    def is_descending(self) -> bool:
        return not self.is_last_step and self._n_stalled < _SHORTCUTS_PATIENCE

    def is_reached(self, run: BoundedRun, means: NDArray) -> bool:
        if (inertia := run.sums.inertia.sum()) < self._least_inertia:
            self.best_centres, self._least_inertia = run.centres, inertia
            self._best_iter = run.n_iter
        self._n_stalled = run.n_iter - self._best_iter
        labelling = hash(run.transport.labels.tobytes())
        steps, norms = np.square(means - run.centres).sum(axis=1), np.square(means).sum(axis=1)
        is_rounding = (steps <= self._rounding**2 * norms).all()
        if self.is_last_step or labelling in self.labellings[-1:] or is_rounding:
            has_gone_back, self.is_lost = self.is_lost, inertia > 2 * self._least_inertia
            self.is_last_step = True
            return has_gone_back or not self.is_lost
        self.labellings.append(labelling)
        within = inertia / (run.sums.mass.sum() or 1.0)
        variance = self._stopping.variance_beside(within) / means.shape[1]
        is_small = steps.sum() <= self._stopping.tol * variance
        is_circling = labelling in self.labellings[:-1]
        self.is_lost = not is_small and (is_circling or self._n_stalled >= _PATIENCE)
        self.is_last_step = is_small or self.is_lost
        return False


def _settle_the_edges(
    problem: Problem,
    run: BoundedRun,
    earlier_labels: NDArray,
    centres: NDArray,
    stopping: Stopping,
    advance: Advance,
) -> BoundedRun | None:
    """Once few rows change, take some steps with only those near their clusters' edges."""
    (X, weights, data, (least, most), inner), labels = problem, run.transport.labels
    n_inner = int(np.bincount(labels).min() * (1 - 1 / THINNING))
    is_settling = np.count_nonzero(labels != earlier_labels) < len(labels) / _EDGE_STEPS
    if inner or not is_settling or n_inner < max(len(labels) / len(centres) / 2, _LEAST_INNER):
        return None
    is_inner = run.transport.inner_rows(n_inner)
    if np.count_nonzero(is_inner) < n_inner * len(centres):
        return None
    sums = ClusterSums(tally(X, np.where(is_inner, labels, np.int32(-1)), weights, centres))
    edges = problem.subset(
        np.flatnonzero(~is_inner), SizeBounds(max(least - n_inner, 1), most - n_inner)
    )._replace(inner=(sums.means(anchors_at(centres, data.rows.is_sparse), centres), sums.mass))
    few = stopping._replace(max_iter=min(_EDGE_STEPS, stopping.max_iter - run.n_iter - 2))
    return bounded_lloyd(edges, centres, run.transport.prices, few, advance, accelerate=True)


class _PriceForecast:
    """As far as the centres repeat their last step, so do the prices. It only saves paths."""

    def __init__(self, centres: NDArray, bounds: SizeBounds) -> None:
        self._centres, self._step, self._prices = centres, np.zeros_like(centres), np.zeros(1)
        self._keeps_signs = bounds.least < bounds.most  # A sign then says which bound holds.

    def for_centres(self, centres: NDArray, last_prices: NDArray) -> NDArray:
        step = centres - self._centres
        repeated = np.vdot(step, self._step) / (np.vdot(self._step, self._step) or 1.0)
        prices = last_prices + np.clip(repeated, 0, 1) * (last_prices - self._prices)
        if self._keeps_signs:
            prices[np.sign(prices) != np.sign(last_prices)] = 0
        self._centres, self._step, self._prices = centres, step, last_prices
        return prices


def start_on_a_sample(
    problem: Problem, start: NDArray, stopping: Stopping
) -> tuple[NDArray, NDArray]:
    """The centres and prices of a fit to a sample, unless the start is already as good.

    In a sample of m rows for each cluster, chance puts about 1 / sqrt(m) of them out of bounds.
    """
    X, bounds = problem.X, problem.bounds
    n_rows, labels = X.shape[0] // THINNING, np.empty(X.shape[0], np.int32)
    write_nearest(X, make_screen(start, X), labels)
    sizes, m = np.bincount(labels, minlength=len(start)), n_rows / len(start)
    out_of_bounds = abs(sizes - sizes.clip(*bounds)).sum() / len(labels)
    if m < _LEAST_SAMPLE or out_of_bounds**2 * m < 2:
        return start, np.zeros(len(start))
    some = np.sort(np.random.default_rng(0).choice(X.shape[0], n_rows, replace=False))
    sample = problem.subset(some, bounds.scaled(n_rows / X.shape[0]))
    run = bounded_lloyd(
        sample, *start_on_a_sample(sample, start, stopping), stopping, accelerate=True
    )
    return run.centres, run.transport.prices
