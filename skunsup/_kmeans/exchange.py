"""Moving a centre from where it is least needed to where it is needed most."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.distance import cdist

from skunsup._core.data.rows import LocalRows
from skunsup._kmeans.table import rough_distances

_CENTRES_AT_A_TIME = 512
_FEW_TERMS = 2**17  # SciPy has added them up before our products are ready to start.


class Merges(NamedTuple):
    """For each cluster, the partner that is cheapest to merge with."""

    partner: NDArray
    cost: NDArray


class Splits(NamedTuple):
    """For each cluster, two parts: their means and masses, and what parting them would gain."""

    means: NDArray  # (2, K, n_features)
    masses: NDArray  # (2, K)

    @property
    def gain(self) -> NDArray:
        gaps, total = self.means[0] - self.means[1], self.masses.sum(axis=0)
        share = self.masses[0] / np.where(total > 0, total, 1)
        return np.einsum("ij,ij->i", gaps, gaps) * share * self.masses[1]


class Exchange(NamedTuple):
    """Cluster `freed` joins `kept`, and its centre takes a part of cluster `split`."""

    split: int
    freed: int
    kept: int
    gain: float
    cost: float


def cheapest_merges(points: NDArray, mass: NDArray) -> Merges:
    """By Ward's criterion, which needs no pass over the rows."""
    merges = Merges(np.empty(len(points), np.intp), np.empty(len(points)))
    for start in range(0, len(points), _CENTRES_AT_A_TIME):
        some = np.arange(start, min(start + _CENTRES_AT_A_TIME, len(points)))
        costs = _squared_distances(points[some], points)
        costs /= 1 / mass[some, None] + 1 / mass
        costs[some - start, some] = np.inf
        merges.partner[some], merges.cost[some] = costs.argmin(axis=1), costs.min(axis=1)
    return merges


def _squared_distances(some: NDArray, points: NDArray) -> NDArray:
    if len(some) * points.size < _FEW_TERMS:
        return cdist(some, points, "sqeuclidean")
    unit = np.float64(np.abs(points).max() or 1.0)
    return (rough_distances(LocalRows(points), some, unit) * unit) ** 2


def exchanges(gains: NDArray, merges: Merges) -> Iterator[Exchange]:
    """The best splits paired with the cheapest merges, no cluster twice."""
    used: set[int] = set()
    by_cost = np.argsort(merges.cost, kind="stable")
    pairs = list(zip(by_cost.tolist(), merges.partner[by_cost].tolist(), strict=True))
    for split in np.argsort(-gains).tolist():
        free = (pair for pair in pairs if split not in pair and used.isdisjoint(pair))
        if split not in used and (pair := next(free, None)):
            used |= {split, *pair}
            yield Exchange(split, *pair, gains[split], merges.cost[pair[0]])


def carry_out(exchange: Exchange, splits: Splits, points: NDArray, mass: NDArray) -> None:
    split, freed, kept = exchange[:3]
    mass[kept] += mass[freed]
    points[kept] += (points[freed] - points[kept]) * (mass[freed] / mass[kept])
    points[[split, freed]], mass[[split, freed]] = splits.means[:, split], splits.masses[:, split]
