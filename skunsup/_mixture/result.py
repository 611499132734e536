"""Between a fit's standardised mixture and the attributes, which are shaped as scikit-learn's."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import blas

from skunsup._mixture.driver import Run
from skunsup._mixture.model import Gaussians
from skunsup._mixture.problem import Problem


class Parameters(NamedTuple):
    weights: NDArray
    means: NDArray
    covariances: NDArray
    precisions: NDArray
    precisions_cholesky: NDArray


def publish(problem: Problem, run: Run) -> Parameters:
    """In the user's units, with the heaviest component first."""
    (centre, spread, _), kind = problem.columns, problem.covariance_type
    gaussians = problem.densities(run.mixture, run.collapsed)
    assert gaussians is not None
    covariances = problem.regulariser.apply(run.mixture.covariances, run.collapsed)
    factors = gaussians.factors / spread
    if gaussians.is_diagonal:
        covariances, precisions = covariances * spread**2, factors**2
    else:
        covariances = np.tril(covariances) + np.tril(covariances, -1).swapaxes(1, 2)
        covariances *= np.outer(spread, spread)
        factors = factors.swapaxes(1, 2)
        precisions = factors @ factors.swapaxes(1, 2)
    # Equal weights go by their means, so that the seed does not show in the order.
    ramp = np.sqrt(np.arange(2, len(centre) + 2))
    order = np.lexsort((gaussians.means @ ramp, -gaussians.weights.round(9)))
    part: Any = {"tied": 0, "spherical": (order, 0)}.get(kind, order)
    means = centre + spread * gaussians.means[order]
    return Parameters(
        gaussians.weights[order], means, covariances[part], precisions[part], factors[part]
    )


def factor_shape(covariance_type: str, n_components: int, d: int) -> tuple[int, ...]:
    shapes = {"full": (n_components, d, d), "tied": (d, d), "diag": (n_components, d)}
    return shapes.get(covariance_type, (n_components,))


def as_gaussians(
    weights: NDArray, means: NDArray, precisions_cholesky: NDArray, covariance_type: str
) -> Gaussians:
    weights, means, d = weights.astype(np.float64), means.astype(np.float64, "C"), means.shape[1]
    if covariance_type in ("full", "tied"):
        factors = precisions_cholesky.reshape(-1, d, d).swapaxes(1, 2)
    else:
        factors = np.broadcast_to(precisions_cholesky.reshape(len(means), -1), means.shape)
    centre = means[weights.argmax()]
    return Gaussians(centre, np.ones(d), weights, means - centre, factors.astype(np.float64, "C"))


def draw(gaussians: Gaussians, n_rows: int, rng: np.random.RandomState) -> tuple[NDArray, NDArray]:
    """Rows and their components, in the order of the components."""
    counts = rng.multinomial(n_rows, gaussians.weights / gaussians.weights.sum())
    # A Generator draws normal values three times as fast.
    generator = np.random.default_rng(rng.randint(2**31, size=4, dtype=np.int64))
    rows = generator.standard_normal((n_rows, len(gaussians.centre)))
    for k, part in enumerate(np.split(rows, counts.cumsum()[:-1])):
        factor = gaussians.factors[k % len(gaussians.factors)]
        if gaussians.is_diagonal:
            part /= factor
        elif len(part):
            part[:] = blas.dtrsm(1.0, factor, part.T, lower=True, overwrite_b=True).T
        part += gaussians.centre + gaussians.means[k]
    return rows, np.arange(len(counts), dtype=np.int32).repeat(counts)
