"""Single linkage under any metric: a minimum spanning tree from one parallel pass over the pairs.

Rows are taken in random batches of growing size. A pair can join the tree only if it is closer than
the tree so far has it, and few are (after Karger, Klein and Tarjan 1995). So memory is linear.
"""

import numpy as np
from numpy.typing import NDArray

from skunsup._core.base.progress import Advance
from skunsup._core.parallel.threads import parallel_ranges
from skunsup._core.simd.jit import kernel
from skunsup._linkage.dendrogram import Merges, blank_merges, find, joined
from skunsup._linkage.pairs import Pairs

_GROWTH = 3
_FIRST_PAIRS = 2048


def spanning_tree(pairs: Pairs, advance: Advance) -> Merges:
    n = pairs.n_rows
    turns = np.random.default_rng(0).permutation(n)
    tree, order, gaps = blank_merges(0), np.arange(n), np.full(n, np.inf)
    done = 0
    while done < n:
        stop = min(n, done + max(1, _FIRST_PAIRS // n, min(_GROWTH * done, pairs.tile + n // 8)))
        waiting = np.flatnonzero(turns[order] >= done)
        rows, row_gaps = order[waiting], np.maximum.reduceat(gaps, waiting)
        shortcuts = _shortcuts(pairs, rows, row_gaps, np.flatnonzero(turns[rows] < stop))
        tree, order, gaps = kruskal(joined([tree, *shortcuts]), n)
        advance(stop - max(done, 1))
        done = stop
    return tree


def _shortcuts(pairs: Pairs, rows: NDArray, gaps: NDArray, batch: NDArray) -> list[Merges]:
    """The pairs of one of `rows[batch]` and any of `rows` that are closer than in the tree.

    `rows` are in the dendrogram's order, so two of them join at the largest gap between them.
    """
    pieces = [batch[start : start + pairs.tile] for start in range(0, len(batch), pairs.tile)]
    taken = [pairs.sources(rows[piece]) for piece in pieces]

    def task(start: int, stop: int) -> Merges:
        outside = np.zeros(len(rows))  # From each row to the nearer end of this task's rows.
        outside[:start] = np.maximum.accumulate(gaps[:start][::-1])[::-1]
        outside[stop:] = np.maximum.accumulate(gaps[stop - 1 : -1])
        targets, parts = pairs.targets(rows[start:stop]), []
        room = blank_merges(len(pieces[0]) * (stop - start))
        for piece, sources in zip(pieces, taken, strict=True):
            count = _keep_shorter(pairs.block(sources, targets), piece, start, gaps, outside, *room)
            parts.append(room.take(np.arange(count)))
        return joined(parts).renamed(rows)

    return parallel_ranges(task, len(rows), pairs.tile * max(1, pairs.tile // len(batch)))


@kernel
def _keep_shorter(
    block: NDArray,
    sources: NDArray,
    start: int,
    gaps: NDArray,
    outside: NDArray,
    first: NDArray,
    second: NDArray,
    costs: NDArray,
) -> int:
    """Walk away from each source in both directions, with the largest gap passed so far."""
    count, last = 0, start + block.shape[1] - 1
    for i in range(len(sources)):
        source, row = sources[i], block[i]
        for step, begin, end in (
            (1, max(source + 1, start), last),
            (-1, min(source - 1, last), start),
        ):
            height = outside[source]
            for j in range(begin, end + step, step):
                passed = gaps[np.uint64(j - 1 if step > 0 else j)]
                height = passed if passed > height else height
                if row[np.uint64(j - start)] < height:
                    first[count], second[count] = source, j
                    costs[count] = row[j - start]
                    count += 1
    return count


def kruskal(edges: Merges, n: int) -> tuple[Merges, NDArray, NDArray]:
    """A connected graph's minimum spanning tree, in order of cost.

    Also the leaves of its dendrogram in order, and the height at which each joins the next.
    """
    ranking, order, gaps = np.argsort(edges.costs), np.empty(n, np.int64), np.empty(n)
    lists = np.arange(n), np.arange(n), np.arange(n)
    _kruskal(*edges, ranking, *lists, gaps, order)
    return edges.take(ranking[: n - 1]), order, gaps[order]


@kernel
def _kruskal(
    first: NDArray,
    second: NDArray,
    costs: NDArray,
    ranking: NDArray,
    parents: NDArray,
    tails: NDArray,
    following: NDArray,
    gaps: NDArray,
    order: NDArray,
) -> None:
    """Each set is a list that starts at its root. The chosen edges overwrite `ranking`."""
    count = 0
    for k in range(len(ranking)):
        edge = ranking[k]
        a, b = find(parents, first[edge]), find(parents, second[edge])
        if a != b:
            following[tails[a]], gaps[tails[a]] = b, costs[edge]
            parents[b], tails[a], ranking[count] = a, tails[b], edge
            count += 1
    leaf = find(parents, first[0])
    for k in range(len(order)):
        order[k], leaf = leaf, following[leaf]
    gaps[leaf] = 0.0
