"""Clusters held as lists of rows, for complete, average and weighted linkage under any metric.

Every cost is made afresh from the members' distances. That takes no memory, so rounds on these
clusters come first, and the matrix is built only for those that survive.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from skunsup._core.jit import kernel
from skunsup._core.threads import parallel_map
from skunsup._core.vectors import fma, lanes, load_first, maximum, sqrt, store_first, wide
from skunsup._linkage.linkages import AVERAGE, COMPLETE, WEIGHTED
from skunsup._linkage.matrix import lowest, position_of
from skunsup._linkage.pairs import Pairs


class Tile(NamedTuple):
    """Clusters of one size. Their first members come first, so that a lane holds a cluster."""

    slots: NDArray
    rows: NDArray
    shares: NDArray  # (size, n_clusters)


class Members(NamedTuple):
    """Costs are heights, but for complete linkage, where they are whatever the blocks hold."""

    linkage: int
    pairs: Pairs
    owners: NDArray  # The slot of each row,
    shares: NDArray  # and how much it counts there.
    sizes: NDArray

    def names(self) -> NDArray:
        names = np.empty(len(self.sizes), np.int64)
        names[self.owners] = np.arange(len(self.owners))
        return names

    def search(self, queries: NDArray) -> tuple[NDArray, NDArray]:
        found, costs = np.empty(len(self.sizes), np.int64), np.full(len(self.sizes), np.inf)
        others = self._targets(self._tiles(np.arange(len(self.sizes))))

        def task(tile: Tile) -> None:
            for (other, _), block in zip(others, self._costs(tile, others), strict=True):
                _keep_nearest(block, tile.slots, other.slots, found, costs)

        parallel_map(task, self._tiles(queries))
        return found[queries], costs[queries]

    def search_rows(self, queries: NDArray) -> int:
        return int(self.sizes[queries].sum()) + 32

    def merged(self, first: NDArray, second: NDArray) -> "Members":
        sizes, parts, slots = (
            self.sizes.copy(),
            np.ones(len(self.sizes)),
            np.arange(len(self.sizes)),
        )
        sizes[second] += sizes[first]
        for half in first, second:
            parts[half] = self.sizes[half] / sizes[second] if self.linkage == AVERAGE else 0.5
        sizes[first], slots[first] = 0, second
        owners = (np.cumsum(sizes > 0) - 1)[slots[self.owners]]
        shares = self.shares * parts[self.owners]
        return self._replace(owners=owners, shares=shares, sizes=sizes[sizes > 0])

    def cost_matrix(self) -> tuple[NDArray, NDArray]:
        """The costs between all clusters, and the order of the slots in it."""
        n = len(self.sizes)
        tiles = self._tiles(np.arange(n))
        others = self._targets(tiles)
        if len(tiles) == 1:
            return next(self._costs(tiles[0], others)), tiles[0].slots
        costs, ends = np.empty((n, n)), np.cumsum([len(tile.slots) for tile in tiles])
        spans = [slice(end - len(tile.slots), end) for tile, end in zip(tiles, ends, strict=True)]

        def task(i: int) -> None:
            for j, block in enumerate(self._costs(tiles[i], others[i:]), i):
                costs[spans[i], spans[j]] = block
                if j > i:
                    costs[spans[j], spans[i]] = block.T

        parallel_map(task, range(len(tiles)))
        return costs, np.concatenate([tile.slots for tile in tiles])

    def _tiles(self, slots: NDArray) -> list[Tile]:
        if len(self.sizes) == len(self.owners) <= self.pairs.tile:
            return [Tile(slots, slots, np.ones((1, len(slots))))]
        members = np.argsort(self.owners)
        starts, tiles = (np.cumsum(self.sizes) - self.sizes).astype(np.int64), []
        for size in map(int, np.unique(self.sizes[slots])):
            alike, count = slots[self.sizes[slots] == size], max(1, self.pairs.tile // size)
            for start in range(0, len(alike), count):
                chosen = alike[start : start + count]
                rows = members[starts[chosen] + np.arange(size)[:, None]]
                tiles.append(Tile(chosen, rows.ravel(), self.shares[rows]))
        return tiles

    def _targets(self, tiles: list[Tile]) -> list[tuple[Tile, Any]]:
        return [(tile, self.pairs.targets(tile.rows)) for tile in tiles]

    def _costs(self, tile: Tile, others: list[tuple[Tile, Any]]) -> Iterator[NDArray]:
        sources, farthest = self.pairs.sources(tile.rows), self.linkage == COMPLETE
        root = self.pairs.is_squared and not farthest
        for other, targets in others:
            costs = block = self.pairs.block(sources, targets)
            if len(tile.shares) > 1 or len(other.shares) > 1:
                costs = np.empty((len(tile.slots), len(other.slots)))
                _fold(block, tile.shares, other.shares, farthest, root, costs)
            elif root:
                np.sqrt(costs, out=costs)
            yield costs


def hold_members(linkage: int, pairs: Pairs) -> Members:
    """Single rows. Under the other linkages, they can only fill a matrix."""
    n = pairs.n_rows
    rule = linkage if linkage in (AVERAGE, WEIGHTED) else COMPLETE
    return Members(rule, pairs, np.arange(n), np.ones(n), np.ones(n))


@kernel
def _fold(
    block: NDArray, ours: NDArray, theirs: NDArray, farthest: bool, root: bool, costs: NDArray
) -> None:
    """From a block between the members of two tiles to the costs between their clusters."""
    (m, n), like = costs.shape, wide(costs)
    for a in range(m):
        for b in range(0, n, lanes(like)):
            cost = like
            for i in range(len(ours)):
                for j in range(len(theirs)):
                    x = load_first(block, (i * m + a, j * n + b), n - b, like)
                    if farthest:
                        cost = maximum(x, cost)
                    else:
                        shares = load_first(theirs, (j, b), n - b, like) * ours[i, a]
                        cost = fma(sqrt(x) if root else x, shares, cost)
            store_first(costs, (a, b), n - b, cost)


@kernel
def _keep_nearest(
    block: NDArray, queries: NDArray, targets: NDArray, found: NDArray, costs: NDArray
) -> None:
    """Of tied targets, a query prefers the next after itself: ties then pair off in one round."""
    after = 0
    for i in range(len(queries)):
        query, row = queries[i], block[i]
        while after < len(targets) and targets[after] <= query:
            after += 1
        if after and targets[after - 1] == query:
            row[after - 1] = np.inf
        cost = lowest(row)
        if cost < costs[query] or (cost == costs[query] and found[query] < query):
            j = after + position_of(row[after:], cost)
            if j >= len(row):
                j = position_of(row, cost)
            found[query], costs[query] = targets[j], cost
