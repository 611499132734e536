"""The race's rows for Gaussian mixtures."""

from collections.abc import Callable
from functools import partial
from pkgutil import resolve_name

import numpy as np
from numpy.typing import NDArray
from scipy.special import logsumexp
from scipy.stats import multivariate_normal

from . import inputs
from .rows import Row


def fashion_30() -> NDArray:
    return inputs.fashion_50_double()[:, :30].copy()


def noisy_astronaut() -> NDArray:
    """Uniform noise of one grey level, so that no component can collapse onto one colour."""
    pixels = inputs.read("natural_images", "astronaut").reshape(-1, 3)
    return (pixels + np.random.default_rng(0).uniform(-0.5, 0.5, pixels.shape)) / 255


def mixture_parameters(X: NDArray, estimator: str, k: int) -> tuple[NDArray, ...]:
    model = resolve_name(estimator)(k, random_state=0).fit(X)
    return model.weights_, model.means_, model.covariances_


def likelihood_per_value(X: NDArray, parameters: tuple[NDArray, ...]) -> float:
    """exp(mean log-likelihood / columns), so 1% of it is 0.01 a column in the log-likelihood."""
    components = zip(*parameters, strict=True)
    logs = [
        np.log(weight) + multivariate_normal.logpdf(X, mean, C) for weight, mean, C in components
    ]
    return np.exp(logsumexp(logs, axis=0).mean() / X.shape[1])


def mixture(name: str, load: Callable, k: int, goal: float) -> Row:
    fit = partial(partial, mixture_parameters, k=k)
    peers: dict[str, Callable] = {"scikit-learn": fit(estimator="sklearn.mixture:GaussianMixture")}
    job, ours = f"Mixture of {name}, K = {k}", fit(estimator="skunsup:MixtureClustering")
    return Row(job, load, ours, peers, likelihood_per_value, 0.01, goal, higher_is_better=True)


NEW_ROWS = {
    "mixture-fashion": mixture("Fashion-30", fashion_30, 20, 15),
    "mixture-astronaut": mixture("a photo's pixels", noisy_astronaut, 16, 30),
}
