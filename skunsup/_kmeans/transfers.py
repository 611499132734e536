"""For each pair of clusters, the row that is cheapest to transfer from one to the other.

A transfer from a to b costs (|x - c_b|^2 + price_b) - (|x - c_a|^2 + price_a). A pair starts with
only a lower bound on that. When it is asked for a row, it measures a shortlist of its cheapest.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from skunsup._core.data.blocks import Block
from skunsup._core.neighbors.nearest import exact_square
from skunsup._core.neighbors.screen import Screen
from skunsup._core.simd.jit import inline
from skunsup._kmeans.priced import Margins

_LONGEST_LIST = 128


class Transfers(NamedTuple):
    points: NDArray
    norms: NDArray
    prices: NDArray
    labels: NDArray
    # Each cluster's first members, by a lower bound on the cost of any transfer. Some have left.
    members: NDArray
    margins: NDArray
    starts: NDArray
    stops: NDArray
    links: NDArray  # (n_rows + K, 2) The rows that came to cluster k form a ring with n_rows + k.
    # Each pair's shortlist, cheapest first. Some of its rows may have left.
    listed_rows: NDArray  # (K, K, longest)
    listed_costs: NDArray
    lengths: NDArray  # (K, K)
    capacities: NDArray  # They double each time that a list runs out.
    cutoffs: NDArray  # No row that is not listed costs less.


def bytes_for_transfers(n_rows: int, n_clusters: int) -> float:
    return 48.0 * n_rows + (16.0 + 12 * _longest_list(n_rows, n_clusters)) * n_clusters**2


def _longest_list(n_rows: int, n_clusters: int) -> int:
    return min(2 + 4 * n_rows // n_clusters**2, _LONGEST_LIST)


def make_transfers(screen: Screen, prices: NDArray, labels: NDArray, margins: Margins) -> Transfers:
    (n_rows, n_clusters), unit = (len(labels), len(prices)), np.float64(1 / screen.frame.scale)
    # One plain sort, of 16 bits of the label, the leading 16 of the margin, and 32 of the row.
    keys = np.empty((n_rows, 2), "<u4")
    keys[:, 0] = np.arange(n_rows, dtype=np.uint32)
    keys[:, 1] = labels.view(np.uint32) << 16 | margins.of_rows.view(np.uint32) >> 16 & 0x7FFF
    keys.view("<u8").sort(axis=0)
    limits = keys.view("<u8")[:, 0].searchsorted(np.arange(n_clusters + 1, dtype="u8") << 48)
    pairs = margins.of_pairs.shape
    lists = *pairs, _longest_list(n_rows, n_clusters)
    return Transfers(
        screen.points,
        screen.norms,
        prices,
        labels,
        members=keys[:, 0].astype(np.intp),
        margins=(keys[:, 1] << 16).view(np.float32) * (unit * unit),
        starts=limits[:-1].copy(),
        stops=limits[1:],
        links=np.arange(n_rows + n_clusters, dtype=np.int32).repeat(2).reshape(-1, 2),
        listed_rows=np.empty(lists, np.int32),
        listed_costs=np.empty(lists),
        lengths=np.zeros(pairs, np.int32),
        capacities=np.ones(pairs, np.int32),
        cutoffs=margins.of_pairs * (unit * unit),
    )


@inline
def cheapest_transfer(X: Block, t: Transfers, a: int, b: int) -> float:
    """Its cost, or infinity if cluster a is empty. Its row is then first on the shortlist."""
    rows, costs, n_kept = t.listed_rows[a, b], t.listed_costs[a, b], 0
    if t.lengths[a, b] and t.labels[rows[0]] == a:
        return costs[0]
    for position in range(t.lengths[a, b]):
        rows[n_kept], costs[n_kept] = rows[position], costs[position]
        n_kept += t.labels[rows[position]] == a
    t.lengths[a, b] = n_kept
    if not n_kept:
        _refill(X, t, a, b)
    return costs[0] if t.lengths[a, b] else np.inf


@inline
def transfer(X: Block, t: Transfers, a: int, b: int, bounds: NDArray) -> None:
    """Carry out the cheapest transfer, and lower the `bounds` on those from b to suit its row."""
    i, ring = np.intp(t.listed_rows[a, b, 0]), len(t.labels) + b
    before, after = t.links[i, 0], t.links[i, 1]
    t.links[before, 1], t.links[after, 0] = after, before
    t.links[i, 0], t.links[i, 1] = ring, t.links[ring, 1]
    t.links[t.links[ring, 1], 0], t.links[ring, 1], t.labels[i] = i, i, b
    own = _cost(X, t, i, b)
    for k in range(len(t.prices)):
        cost = _cost(X, t, i, k) - own
        bounds[k] = min(bounds[k], cost)
        _offer(t, b, k, i, cost)


@inline
def _refill(X: Block, t: Transfers, a: int, b: int) -> None:
    t.capacities[a, b] = min(2 * t.capacities[a, b], t.listed_rows.shape[2])
    least, t.cutoffs[a, b] = t.cutoffs[a, b], np.inf
    position, ring = t.starts[a], len(t.labels) + a
    arrival = t.links[ring, 1]
    while t.cutoffs[a, b] > least:  # Else the list is full of ties, which no row can beat.
        if arrival != ring:
            i, arrival = np.intp(arrival), t.links[arrival, 1]
        elif position < t.stops[a] and t.margins[position] < t.cutoffs[a, b]:
            i, position = t.members[position], position + 1
        else:
            break
        if t.labels[i] == a:
            _offer(t, a, b, i, _cost(X, t, i, b) - _cost(X, t, i, a))
    _drop_leavers(t, a, position)


@inline
def _drop_leavers(t: Transfers, a: int, stop: int) -> None:
    """From the members before `stop`. The others keep their order."""
    first = stop
    for position in range(stop - 1, t.starts[a] - 1, -1):
        if t.labels[t.members[position]] == a:
            first -= 1
            t.members[first], t.margins[first] = t.members[position], t.margins[position]
    t.starts[a] = first


@inline
def _offer(t: Transfers, a: int, b: int, i: int, cost: float) -> None:
    """Insert row i in the shortlist if it is below the cutoff. A full list drops its dearest."""
    if cost < t.cutoffs[a, b]:
        rows, costs, last = t.listed_rows[a, b], t.listed_costs[a, b], t.capacities[a, b] - 1
        position = min(t.lengths[a, b], last)
        t.lengths[a, b] = position + 1
        while position and costs[position - 1] > cost:
            rows[position], costs[position] = rows[position - 1], costs[position - 1]
            position -= 1
        rows[position], costs[position] = i, cost
        if t.lengths[a, b] > last:
            t.cutoffs[a, b] = costs[last]


@inline
def _cost(X: Block, t: Transfers, i: int, k: int) -> float:
    return exact_square(X, i, t.points, t.norms, k) + t.prices[k]
