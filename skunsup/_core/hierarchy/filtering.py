"""A minimum spanning tree under any metric, from one parallel pass over the pairs.

Rows are taken in random batches of growing size. A pair can enter the tree only if it is shorter
than the longest edge on its path in the tree so far, and few are (Karger, Klein and Tarjan 1995).
So memory is linear, as in Prim's algorithm, but the pairs are measured in blocks.
"""

import numpy as np
from numpy.typing import NDArray

from skunsup._core.hierarchy.edges import Advance, Edges, concatenate_edges, empty_edges
from skunsup._core.hierarchy.kruskal import kruskal
from skunsup._core.metrics.pairs import Pairs
from skunsup._core.parallel.threads import parallel_ranges
from skunsup._core.simd.jit import kernel

_BATCH_GROWTH = 3
_FIRST_PAIRS = 2048


def filter_kruskal(pairs: Pairs, core_costs: NDArray | None, advance: Advance) -> Edges:
    """Costs are those of `pairs.block`, raised to both rows' `core_costs`."""
    n = pairs.n_rows
    turns = np.random.default_rng(0).permutation(n)
    tree, leaves, heights = empty_edges(0), np.arange(n), np.full(n, np.inf)
    done = 0
    while done < n:
        size = max(1, _FIRST_PAIRS // n, min(_BATCH_GROWTH * done, pairs.tile + n // 8))
        stop = min(n, done + size)
        waiting = np.flatnonzero(turns[leaves] >= done)
        rows, between = leaves[waiting], np.maximum.reduceat(heights, waiting)
        light = _light_edges(pairs, core_costs, rows, between, np.flatnonzero(turns[rows] < stop))
        tree, leaves, heights = kruskal(concatenate_edges([tree, *light]), n)
        advance(stop - max(done, 1))
        done = stop
    return tree


def _light_edges(
    pairs: Pairs, core_costs: NDArray | None, rows: NDArray, heights: NDArray, batch: NDArray
) -> list[Edges]:
    """The pairs of one of `rows[batch]` and any of `rows` that are shorter than their path.

    `rows` are in the dendrogram's order, so the longest edge between rows i and j has the cost
    `max(heights[i:j])`.
    """
    pieces = [batch[start : start + pairs.tile] for start in range(0, len(batch), pairs.tile)]
    all_sources = [pairs.sources(rows[piece]) for piece in pieces]

    def task(start: int, stop: int) -> Edges:
        outside = np.zeros(len(rows))  # The longest edge from each row to the range start:stop.
        outside[:start] = np.maximum.accumulate(heights[:start][::-1])[::-1]
        outside[stop:] = np.maximum.accumulate(heights[stop - 1 : -1])
        targets, parts = pairs.targets(rows[start:stop]), []
        found = empty_edges(len(pieces[0]) * (stop - start))
        for piece, sources in zip(pieces, all_sources, strict=True):
            block = pairs.block(sources, targets)
            if core_costs is not None:
                np.maximum(block, core_costs[rows[piece], None], out=block)
                np.maximum(block, core_costs[rows[start:stop]], out=block)
            count = _keep_light(block, piece, start, heights, outside, *found)
            parts.append(found.take(np.arange(count)))
        return concatenate_edges(parts).renamed(rows)

    return parallel_ranges(task, len(rows), pairs.tile * max(1, pairs.tile // len(batch)))


@kernel
def _keep_light(
    block: NDArray,
    sources: NDArray,
    start: int,
    heights: NDArray,
    outside: NDArray,
    first: NDArray,
    second: NDArray,
    costs: NDArray,
) -> int:
    """Walk away from each source in both directions, with the greatest height passed so far."""
    count, last = 0, start + block.shape[1] - 1
    for i in range(len(sources)):
        source, row = sources[i], block[i]
        for step, begin, end in (
            (1, max(source + 1, start), last),
            (-1, min(source - 1, last), start),
        ):
            longest = outside[source]
            for j in range(begin, end + step, step):
                passed = heights[np.uint64(j - 1 if step > 0 else j)]
                longest = passed if passed > longest else longest
                if row[np.uint64(j - start)] < longest:
                    first[count], second[count] = source, j
                    costs[count] = row[j - start]
                    count += 1
    return count
