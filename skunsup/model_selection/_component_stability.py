"""Which components come back under other starts and other rows, after ICASSO and consensus NMF."""

from numbers import Integral
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.optimize import linear_sum_assignment
from sklearn.base import BaseEstimator, clone
from sklearn.utils import check_scalar

from skunsup._core.base.randomness import Seed
from skunsup._core.data.blocks import Table
from skunsup._core.data.tables import to_table
from skunsup._steps import fit_through, is_clusterer, steps_of
from skunsup.model_selection._refit import draw_seeds, resampled_rows, run_jobs, seeded_copy

GIVEN_STARTS = ("w_init", "dict_init", "code_init", "U_init", "V_init")


class ComponentStabilityResult(NamedTuple):
    """The result of :func:`component_stability`.

    Attributes
    ----------
    components : ndarray of shape (n_components, n_features)
        The consensus: each component's matches, averaged with their similarities as weights. It has
        the order, signs and scales of the plain fit's ``components_``.
    stability : ndarray of shape (n_components,)
        Each component's mean absolute similarity to its match in the runs, from 0 to 1.
    estimator : fitted estimator
        The plain fit to all the rows; of a Pipeline, its last step.
    """

    components: NDArray
    stability: NDArray
    estimator: BaseEstimator


def component_stability(
    estimator: BaseEstimator,
    X: ArrayLike,
    n_runs: int = 20,
    *,
    n_jobs: int | None = None,
    random_state: Seed = None,
    verbose: bool = False,
) -> ComponentStabilityResult:
    """Find which components of NMF, ICA, a dictionary or PCA come back when it is fitted again.

    Each run has a new random start, and the distinct rows of a bootstrap draw: about 63% of them.
    Its components are matched one to one with those of a plain fit to all the rows. Similarity is
    the correlation of the sources for ICA, and otherwise the cosine. Read more in the
    :doc:`manual </interpreting>`.

    Parameters
    ----------
    estimator : estimator or Pipeline
        A model with ``components_``, ours or scikit-learn's. Copies of it are fitted. In the runs
        its seed and its given start are replaced, and NMF has ``init="random"``. A Pipeline's
        earlier steps are fitted once, to all the rows.
    X : array-like or sparse matrix of shape (n_samples, n_features)
        The data, or whatever the Pipeline's first step takes.
    n_runs : int, default=20
        How many times to fit it again.
    n_jobs : int, default=None
        How many runs to fit at once, as in joblib. The result does not depend on it.
    random_state : int, RandomState, Generator or None, default=None
        Seeds the runs, and any step of the plain fit that has no seed of its own.
    verbose : bool, default=False
        Show a progress bar.

    Returns
    -------
    result : ComponentStabilityResult
        ``components``, ``stability`` and ``estimator``.

    References
    ----------
    Himberg, Hyvärinen and Esposito (2004). Validating the independent components of neuroimaging
    time series via clustering and visualization. NeuroImage, 22(3).

    Kotliar et al. (2019). Identifying gene expression programs of cell-type identity and cellular
    activity with single-cell RNA-Seq. eLife, 8.

    Examples
    --------
    >>> import numpy as np
    >>> from skunsup import DeflationPCA
    >>> from skunsup.model_selection import component_stability
    >>> X = np.random.default_rng(0).normal(size=(300, 40)) * [6, 3, *[1] * 38]
    >>> component_stability(DeflationPCA(4), X, random_state=0).stability > 0.9
    array([ True,  True, False, False])
    """
    check_scalar(n_runs, "n_runs", Integral, min_val=1)
    seed, *run_seeds = draw_seeds(random_state, 1 + n_runs)
    *earlier, model = (seeded_copy(step, seed) for step in steps_of(estimator))
    X = fit_through(earlier, X)
    if is_clusterer(model) or not hasattr(model.fit(X), "components_"):
        raise TypeError(
            f"{type(model).__name__} has no components. Pass a model such as NNMF, "
            "FastICAEstimator or DeflationPCA. For clusters, use cluster_stability."
        )
    table = to_table(X)
    jobs = [(restarted(model, seed), table, seed) for seed in run_seeds]
    runs = run_jobs(fit_to_resample, jobs, n_jobs=n_jobs, verbose=verbose, label="Runs")

    basis = source_basis(table) if hasattr(model, "mixing_") else None
    reference, lengths = normalized(model.components_, basis)
    total, stability = np.zeros(model.components_.shape), np.zeros(len(reference))
    for components in runs:
        directions, norms = normalized(components, basis)
        similarity = reference @ directions.T
        own, match = linear_sum_assignment(np.abs(similarity), maximize=True)
        stability[own] += np.abs(similarity[own, match]) / n_runs
        total[own] += (similarity[own, match] / norms[match])[:, None] * components[match]
    consensus = total * (lengths / normalized(total, basis)[1])[:, None]
    return ComponentStabilityResult(
        consensus.astype(model.components_.dtype), stability.clip(max=1), model
    )


def restarted(fitted: BaseEstimator, seed: int) -> BaseEstimator:
    """An unfitted copy with a random start from this seed, and as many components."""
    parameters = fitted.get_params(deep=False)
    changes: dict[str, object] = dict.fromkeys(GIVEN_STARTS) | {"random_state": seed}
    if "beta_loss" in parameters:  # NMF's default start, from the SVD, is the same for any seed.
        changes["init"] = "random"
    if parameters.get("n_components") is not None:  # A share of the variance, for instance.
        changes["n_components"] = len(fitted.components_)
    return clone(fitted).set_params(**{key: changes[key] for key in changes.keys() & parameters})


def fit_to_resample(model: BaseEstimator, table: Table, seed: int) -> NDArray:
    rows = resampled_rows(table.shape[0], seed)
    size = getattr(model, "n_components", None)
    # Whitening and PCA find at most one component fewer than there are rows.
    if hasattr(model, "whiten") and size is not None and size >= len(rows):
        model.set_params(n_components=max(len(rows) - 1, 1))
    return model.fit(table[rows]).components_


def source_basis(table: NDArray) -> NDArray:
    """R of the centred table's QR. The correlation of sources X a and X b is cos(R a, R b)."""
    return np.linalg.qr(table - table.mean(axis=0, dtype=np.float64), mode="r")


def normalized(components: NDArray, basis: NDArray | None) -> tuple[NDArray, NDArray]:
    """The vectors that are compared, at length 1, and their former lengths. Zero stays zero."""
    vectors = components.astype(np.float64) if basis is None else components @ basis.T
    norms = np.linalg.norm(vectors, axis=1)
    norms[norms == 0] = 1
    return vectors / norms[:, None], norms
