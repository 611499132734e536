"""The cheapest assignment within bounds on the clusters' sizes, by successive shortest paths.

It is a minimum-cost flow (Bradley, Bennett and Demiriz 2000) on a graph of the K clusters and a hub
(Tokuyama and Nakano 1995). Every row is always at its cheapest centre, given the prices. Each
cluster has a quota within the bounds: the upper one if its price is positive, and the lower one if
it is negative. An edge between clusters transfers a row, and an edge to or from the hub changes a
quota. When all sizes equal their quotas, the prices prove that the assignment is optimal.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array
from scipy.sparse.csgraph import dijkstra

from skunsup._core.data.blocks import Block, as_block, as_table
from skunsup._core.metrics.euclidean import Frame
from skunsup._core.neighbors.screen import Screen, make_screen
from skunsup._core.parallel.planner import SCALAR, STREAMED, steps_per_interrupt
from skunsup._core.simd import vectors as v
from skunsup._core.simd.jit import inline, kernel
from skunsup._kmeans.priced import cheapest_with_margins
from skunsup._kmeans.size_bounds import THINNING, SizeBounds
from skunsup._kmeans.transfers import Transfers, cheapest_transfer, make_transfers, transfer

_PADDING = 8  # Whole vectors of float64 on every processor.
_REACH = 1e-3
# A sample's prices leave about so many paths for each cluster, and cost a pass over the rows.
_FEW_PATHS, _ROWS_PER_PATH = 24, 256


class _Network(NamedTuple):
    """Node K is the hub. An edge's reduced cost, costs[a, b] + rises[b] - rises[a], is >= 0."""

    costs: NDArray  # Lower bounds, at the first prices. Infinity where there is no edge.
    rises: NDArray  # Of the prices.
    excess: NDArray  # Size less quota. The hub's makes the sum zero.
    quotas: NDArray
    # For Dijkstra's search.
    distances: NDArray
    parents: NDArray
    closed: NDArray  # Infinity once a node's distance is final, and else 0.
    settled: NDArray  # Those nodes, in order.


class Transport:
    """It finds the `labels` and the `prices`. Any first prices will do, but near ones save time."""

    labels: NDArray
    prices: NDArray

    def __init__(
        self, X: Block, centres: NDArray, frame: Frame, prices: NDArray, bounds: SizeBounds
    ) -> None:
        self._X, self._bounds, screen = X, bounds, make_screen(centres, X, frame)
        self._start_at(screen, prices)
        if self._repays_a_sample():
            # Capacity scaling: one row of a sample stands for several. The members are in order of
            # cluster and margin, so the sample needs nearly the same change of prices.
            some = np.sort(self._transfers.members[THINNING // 2 :: THINNING])
            sample, scaled = as_block(as_table(X)[some]), bounds.scaled(len(some) / X.shape[0])
            del self._transfers, self._network
            self._start_at(screen, Transport(sample, centres, frame, prices, scaled).prices)
        path_cost = len(centres) * (SCALAR * X.shape[1] + STREAMED * len(centres)) + 1000 * SCALAR
        while self._network.excess.any():
            _augment(X, self._transfers, self._network, *bounds, steps_per_interrupt(path_cost))
        self.prices = self._prices_after(self._network.rises)

    def _start_at(self, screen: Screen, prices: NDArray) -> None:
        self.labels, margins = cheapest_with_margins(self._X, screen, prices)
        self._transfers = make_transfers(screen, prices, self.labels, margins)
        self._network = _make_network(self._transfers, self._bounds)

    def _repays_a_sample(self) -> bool:
        """Whether better prices would save many paths. No price splits the copies of a row."""
        t, excess, n_rows = self._transfers, self._network.excess.clip(0), len(self.labels)
        few = max(_FEW_PATHS * len(t.starts), n_rows / _ROWS_PER_PATH)
        if min(excess.sum(), n_rows) <= few:
            return False
        # If two rows, far apart among those that must leave, are equal, so are most of those.
        over = np.flatnonzero(excess[: len(t.starts)] >= 4)
        first, second = (
            as_table(self._X)[t.members[t.starts[over] + (share * excess[over]).astype(int)]]
            for share in (0.25, 0.75)
        )
        return excess.sum() - excess[over] @ ((first != second).sum(axis=1) == 0) > few

    def inner_rows(self, n: int) -> NDArray:
        """A mask of the n rows of each cluster that are the farthest from leaving it."""
        t, is_inner = self._transfers, np.zeros(len(self.labels), bool)
        for k, (start, stop) in enumerate(zip(t.starts, t.stops, strict=True)):
            members = t.members[start:stop]
            is_inner[members[self.labels[members] == k][::-1][:n]] = True
        return is_inner

    def central_prices(self) -> NDArray:
        """Other optimal prices, at which a row is tied only if it is at all of them.

        Shortest paths leave a tie on each of their edges. The distances from any one node give
        prices that undo all ties into that node, so the mean over the nodes undoes every one.
        """
        n_nodes, centres = len(self.prices) + 1, self._transfers.points
        # How far a price may move. Edges that cost more need no measuring.
        spacing = np.square(centres - np.median(centres, axis=0)).sum(axis=1)
        reach = _REACH * np.median(spacing[spacing > 0]) if spacing.any() else 0.0
        costs, rises = self._network.costs[:, :n_nodes], self._network.rises[:n_nodes]
        for a in range(n_nodes - 1):
            _measure_edges(self._X, self._transfers, self._network, a, reach)
        reduced = np.maximum(costs + rises - rises[:, None], 0)
        edges = np.nonzero(reduced < reach)
        graph = csr_array((reduced[edges], np.array(edges, np.int32)), shape=reduced.shape)
        return self._prices_after(rises - np.minimum(dijkstra(graph, limit=reach), reach).mean(0))

    def _prices_after(self, rises: NDArray) -> NDArray:
        """Against the hub's, and exactly zero for a cluster that is at neither bound."""
        quotas, (least, most) = self._network.quotas, self._bounds
        prices = self._transfers.prices + (rises[: len(quotas)] - rises[len(quotas)])
        if least == most:  # The hub has no edges, so only differences count.
            return prices - np.median(prices)
        return np.where(np.where(prices > 0, quotas == most, quotas == least), prices, 0.0)


def _make_network(transfers: Transfers, bounds: SizeBounds) -> _Network:
    prices, sizes, (least, most) = transfers.prices, transfers.stops - transfers.starts, bounds
    hub, width = len(prices), (len(prices) // _PADDING + 1) * _PADDING
    quotas = np.where(prices > 0, most, np.where(prices < 0, least, sizes.clip(least, most)))
    costs, (rises, excess, distances, parents, closed) = (
        np.full((hub + 1, width), np.inf),
        np.zeros((5, width)),
    )
    costs[:hub, :hub] = transfers.cutoffs
    costs[:hub, hub] = np.where(quotas < most, -prices, np.inf)
    costs[hub, :hub] = np.where(quotas > least, prices, np.inf)
    excess[:hub], excess[hub] = sizes - quotas, quotas.sum() - sizes.sum()
    return _Network(costs, rises, excess, quotas, distances, parents, closed, np.empty(width, int))


@kernel
def _augment(X: Block, t: Transfers, net: _Network, least: int, most: int, n_paths: int) -> None:
    """Send one unit at a time from a node with an excess to the nearest with a deficit."""
    hub, source = len(net.quotas), 0
    for _ in range(n_paths):
        while net.excess[source] <= 0:
            source += 1
            if source > hub:
                return
        n_settled = _shortest_path(X, t, net, source)
        b = net.settled[n_settled - 1]
        net.excess[source] -= 1
        net.excess[b] += 1
        for position in range(n_settled):  # The path's reduced costs become zero.
            net.rises[net.settled[position]] += (
                net.distances[b] - net.distances[net.settled[position]]
            )
        while b != source:
            a = np.intp(net.parents[b])
            if max(a, b) < hub:
                transfer(X, t, a, b, net.costs[b])
            else:
                k = min(a, b)
                net.quotas[k] += 1 if b == hub else -1
                net.costs[k, hub] = -t.prices[k] if net.quotas[k] < most else np.inf
                net.costs[hub, k] = t.prices[k] if net.quotas[k] > least else np.inf
            b = a


@inline
def _shortest_path(X: Block, t: Transfers, net: _Network, source: int) -> int:
    """Dijkstra's search, as far as the first deficit. Return how many nodes it has settled."""
    hub, n_settled, b = len(net.quotas), 0, source
    for node in range(len(net.distances)):
        net.distances[node], net.closed[node] = np.inf, 0.0
    net.distances[source] = 0.0
    while True:
        a = np.intp(net.parents[b])
        if n_settled and a < hub and b < hub and _was_underestimated(X, t, net, a, b):
            net.distances[b] = np.inf
            for position in range(n_settled):
                a = net.settled[position]
                distance = net.distances[a] + max(net.costs[a, b] + net.rises[b] - net.rises[a], 0)
                if distance < net.distances[b]:
                    net.distances[b], net.parents[b] = distance, a
        else:
            net.settled[n_settled], net.closed[b], n_settled = b, np.inf, n_settled + 1
            if net.excess[b] < 0:
                return n_settled
            _relax_edges(net, b)
        b = _nearest_open(net)


@inline
def _was_underestimated(X: Block, t: Transfers, net: _Network, a: int, b: int) -> bool:
    """Replace the edge's bound by its cost."""
    bound, net.costs[a, b] = net.costs[a, b], cheapest_transfer(X, t, a, b)
    return net.costs[a, b] > bound


@inline
def _relax_edges(net: _Network, a: int) -> None:
    for b in range(0, len(net.distances), v.lanes(net.distances)):
        reduced = v.load(net.costs, (a, b)) + v.load(net.rises, b) - net.rises[a]
        new, old = v.maximum(reduced, 0.0) + net.distances[a], v.load(net.distances, b)
        v.store(net.parents, b, v.where(new < old, np.float64(a), v.load(net.parents, b)))
        v.store(net.distances, b, v.minimum(new, old))


@inline
def _nearest_open(net: _Network) -> int:
    """A deficit wins a tie, which ends the search early where many rows are equal."""
    least, n_lanes = v.splat(net.distances, np.inf), v.lanes(net.distances)
    for b in range(0, len(net.distances), n_lanes):
        least = v.minimum(least, v.load(net.distances, b) + v.load(net.closed, b))
    nearest, distance = -1, v.smallest(least)
    for b in range(0, len(net.distances), n_lanes):
        is_nearest = v.load(net.distances, b) + v.load(net.closed, b) <= distance
        found, deficits = v.bits(is_nearest), v.bits(v.load(net.excess, b) < 0.0)
        if found & deficits:
            return b + v.lowest_bit(found & deficits)
        nearest = b + v.lowest_bit(found) if found else nearest
    return nearest


@kernel
def _measure_edges(X: Block, t: Transfers, net: _Network, a: int, reach: float) -> None:
    """Replace the bounds on the edges from cluster a whose reduced costs may be within reach."""
    for b in range(len(net.quotas)):
        if b != a and net.costs[a, b] + net.rises[b] - net.rises[a] < reach:
            net.costs[a, b] = cheapest_transfer(X, t, a, b)
