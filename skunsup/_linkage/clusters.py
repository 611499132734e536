"""What the serial algorithms ask of a set of clusters, however it is held.

A holder is a NamedTuple with one slot per cluster and `sizes`, which is zero in emptied slots.
Compiled code cannot call methods, so each function here stands for the method of its name. From
Python, `search_cost()` is about what one search takes, in the planner's nanoseconds.
"""

from collections.abc import Callable
from typing import Any, TypeAlias

from numba import types

from skunsup._core.simd.jit import by_type

Clusters: TypeAlias = Any


@by_type
def nearest(clusters: Clusters, a: int) -> Callable[..., tuple[int, float]]:
    """The slot of a's nearest neighbour, and the cost of merging with it."""
    return _method(clusters, "nearest")


@by_type
def merge(clusters: Clusters, a: int, b: int, cost: float) -> Callable[..., None]:
    """Empty slot a into slot b."""
    if isinstance(clusters, types.NoneType):  # A graph whose edges carry the costs holds no other.
        return lambda clusters, a, b, cost: None
    return _method(clusters, "merge")


@by_type
def refresh(clusters: Clusters, a: int) -> Callable[..., None]:
    """Get ready for `cost_between(clusters, a, ...)`."""
    if isinstance(clusters, types.NoneType):
        return lambda clusters, a: None
    return _method(clusters, "refresh")


@by_type
def cost_between(clusters: Clusters, a: int, b: int) -> Callable[..., float]:
    return _method(clusters, "cost_between")


@by_type
def is_ready(clusters: Clusters, a: int) -> Callable[..., bool]:
    """Whether slot a can be used now. It always can, in a holder that does not say."""
    return getattr(clusters.instance_class, "is_ready", lambda clusters, a: True)


def _method(holder_type: Clusters, name: str) -> Callable[..., Any]:
    return getattr(holder_type.instance_class, name)
