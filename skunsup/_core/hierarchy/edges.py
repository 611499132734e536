"""Weighted edges between rows. A merge is an edge between any two rows of its clusters."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Advance = Callable[[int], object]  # Is told how many more edges have been found.


class Edges(NamedTuple):
    first: NDArray
    second: NDArray
    costs: NDArray

    def take(self, which: NDArray | slice) -> "Edges":
        return Edges(self.first[which], self.second[which], self.costs[which])

    def renamed(self, names: NDArray) -> "Edges":
        return Edges(names[self.first], names[self.second], self.costs)

    def rooted(self, is_squared: bool = True) -> "Edges":
        """With the square roots of the costs, if they are squares."""
        return self._replace(costs=np.sqrt(np.maximum(self.costs, 0))) if is_squared else self

    def by_cost(self) -> "Edges":
        """In a stable order, so that a merge never precedes its parts."""
        # A sort of integers is quickest: each cost's leading bits, and then its position.
        positions = (1 << len(self.costs).bit_length()) - 1
        order = (self.costs + 0.0).view(np.int64) & ~positions
        order |= np.arange(len(order))
        order.sort()
        order &= positions
        costs = self.costs[order]
        if (costs[1:] < costs[:-1]).any():  # The last bits matter too.
            order = order[np.argsort(costs, kind="stable")]
        return self.take(order)


def empty_edges(count: int) -> Edges:
    return Edges(np.empty(count, np.int64), np.empty(count, np.int64), np.empty(count))


def concatenate_edges(parts: Iterable[Edges]) -> Edges:
    return Edges(*map(np.concatenate, zip(empty_edges(0), *parts, strict=True)))
