from typing import NamedTuple

import numpy as np
import pytest


class Mixture(NamedTuple):
    X: np.ndarray
    sources: np.ndarray

    def match(self, found):
        """For each true source, the found one that is most like it, and their correlation."""
        k = self.sources.shape[1]
        correlations = abs(np.corrcoef(self.sources.T, found.T)[:k, k:])
        return correlations.argmax(axis=1), correlations.max(axis=1)

    def recovery(self, ica, X=None):
        """The correlation of the true source that `ica` recovers worst."""
        return self.match(np.asarray(ica.transform(self.X if X is None else X)))[1].min()


@pytest.fixture(scope="session")
def mix():
    """Mixes Laplace, uniform and Gaussian sources. The Gaussian ones are not to be recovered."""

    def mix(n=2000, laplace=2, uniform=2, gaussian=0, channels=None, seed=0):
        rng, k = np.random.default_rng(seed), laplace + uniform + gaussian
        sources = np.hstack([rng.laplace(size=(n, laplace)), rng.uniform(-2, 2, (n, uniform))])
        everything = np.hstack([sources, rng.normal(size=(n, gaussian))])
        return Mixture(everything @ rng.normal(size=(k, channels or k)) + 3, sources)

    return mix


@pytest.fixture(scope="session")
def imbalance():
    """How far white sources are from a fixed point of FastICA, as a matrix of zeros if not."""

    def imbalance(Y):
        g = np.tanh(Y)
        pull = g.T @ Y / len(Y)
        pull *= np.sign(pull.diagonal() - (1 - g**2).mean(axis=0))[:, None]
        return abs(pull - pull.T)

    return imbalance
