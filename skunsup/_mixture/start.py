"""Where EM starts: at clusters that k-means finds in the standardised rows."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from skunsup._core.data.rows import Rows
from skunsup._core.parallel.kernels import parallel_kernel
from skunsup._core.parallel.planner import SCALAR, plan
from skunsup._kmeans.driver import default_centres
from skunsup._mixture.columns import Columns
from skunsup._mixture.merging import merged
from skunsup._mixture.model import Mixture
from skunsup._mixture.problem import Problem

_FARTHEST = 1e15  # Its square fits in float32.


def starts(problem: Problem, n_components: int, rng: np.random.RandomState) -> Iterator[Mixture]:
    """k-means itself suits round groups. Twice as many clusters, merged, suit long ones."""
    if n_components == 1:
        yield problem.single
        return
    rows = standardised(problem.rows, problem.columns).held()
    for n_cells in n_components, min(2 * n_components, rows.shape[0]):
        centres = default_centres(rows, problem.weights, n_cells, rng, refine=False)
        yield merged(problem.around(centres), n_components, problem.covariance_type)


def standardised(rows: Rows, columns: Columns) -> Rows:
    """With each missing value at its column's centre."""
    return rows.derive(_standardise, columns)


def _standardise(block: NDArray, columns: Columns) -> NDArray:
    out = np.empty(block.shape, block.dtype)
    _write_rows(
        plan(len(out), SCALAR * out.shape[1]), block, columns.centre, 1 / columns.spread, out
    )
    return out


@parallel_kernel
def _write_rows(
    start: int, stop: int, thread: int, X: NDArray, centre: NDArray, scale: NDArray, out: NDArray
) -> None:
    for i in range(start, stop):
        for j in range(X.shape[1]):
            z = (X[i, j] - centre[j]) * scale[j]
            out[i, j] = min(max(z, -_FARTHEST), _FARTHEST) if z == z else 0.0
