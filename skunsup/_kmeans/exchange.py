"""Moving a centre from where it is least needed to where it is needed most."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from skunsup._core.parallel.planner import MULTIPLY_ADD, PYTHON_CALL, SCALAR, STREAMED, plan
from skunsup._core.parallel.threads import parallel_ranges


class Merges(NamedTuple):
    """For each cluster, the partner that is cheapest to merge with."""

    partner: NDArray
    cost: NDArray


class Splits(NamedTuple):
    """For some clusters, two parts: the first's mean less the second's, and their masses."""

    differences: NDArray  # (n, n_features)
    masses: NDArray  # (2, n)

    @property
    def gain(self) -> NDArray:
        """What merging the two parts would cost."""
        total = self.masses.sum(axis=0)
        share = self.masses[0] / np.where(total > 0, total, 1)
        return np.einsum("ij,ij->i", self.differences, self.differences) * share * self.masses[1]


class Exchange(NamedTuple):
    """Cluster `freed` joins `kept`, and its centre takes a part of cluster `split`."""

    split: int
    freed: int
    kept: int
    gain: float
    cost: float


def cheapest_merges(points: NDArray, mass: NDArray) -> Merges:
    """By Ward's criterion: a merge adds |a - b|^2 / (1 / mass_a + 1 / mass_b) to the inertia."""
    offsets, inverse = points - points[mass.argmax()], 1 / mass
    norms = np.einsum("ij,ij->i", offsets, offsets)
    merges = Merges(np.empty(len(points), np.intp), np.empty(len(points)))

    def search(start: int, stop: int) -> None:
        some = slice(start, stop)
        costs = offsets[some] @ offsets.T
        costs *= -2
        costs += norms[some, None] + norms
        costs /= inverse[some, None] + inverse
        np.fill_diagonal(costs[:, some], np.inf)
        merges.partner[some] = partner = costs.argmin(axis=1)
        differences = points[some] - points[partner]  # The products above may have cancelled.
        squares = np.einsum("ij,ij->i", differences, differences)
        merges.cost[some] = squares / (inverse[some] + inverse[partner])

    cost = len(points) * (2 * SCALAR + 2 * MULTIPLY_ADD * points.shape[1])
    tasks = plan(len(points), cost, overhead=PYTHON_CALL + STREAMED * points.size, most=256)
    parallel_ranges(search, len(points), tasks.size)
    return merges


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


def carry_out(
    exchange: Exchange, splits: Splits, place: int, points: NDArray, mass: NDArray
) -> None:
    """The cluster to split has this `place` among the `splits`. It may also be the one kept."""
    (split, freed, kept), difference = exchange[:3], splits.differences[place]
    freed_point, freed_mass = points[freed].copy(), mass[freed]
    first, second = mass[[split, freed]] = splits.masses[:, place]
    points[freed] = points[split] - difference * (first / (first + second))
    points[split] = points[freed] + difference
    mass[kept] += freed_mass
    points[kept] += (freed_point - points[kept]) * (freed_mass / mass[kept])
