"""The contrasts G that measure non-Gaussianity. The solvers use only g = G' and g'."""

from collections.abc import Callable
from functools import partial
from numbers import Real
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from skunsup._ica.moments import NAMES, contrast_sums
from skunsup._ica.signals import SignalBlock

# From signals z and directions W, with y = W z: the sums over samples of g(y) z.T and of g'(y).
Contrast: TypeAlias = Callable[[SignalBlock, NDArray], tuple[NDArray, NDArray]]


def make_contrast(fun: str | Callable[..., Any], fun_args: dict[str, Any]) -> Contrast:
    if callable(fun):
        return partial(_user_sums, partial(fun, **fun_args))
    if unknown := [name for name in fun_args if name != "alpha"]:
        raise ValueError(f"fun={fun!r} does not take {unknown}. Remove that from fun_args.")
    alpha = fun_args.get("alpha", 1.0)
    if not (isinstance(alpha, Real) and 1 <= float(alpha) <= 2):
        raise ValueError(f"alpha must be in [1,2], but fun_args has alpha={alpha!r}.")
    return partial(contrast_sums, NAMES.index(fun), float(alpha))


def _user_sums(
    fun: Callable[[NDArray], Any], block: SignalBlock, W: NDArray
) -> tuple[NDArray, NDArray]:
    def on_span(Z: NDArray) -> tuple[NDArray, NDArray]:
        sources = W @ Z
        result = fun(sources)
        shapes = [np.shape(part) for part in result] if isinstance(result, tuple | list) else None
        if shapes not in ([sources.shape, (len(W),)], [sources.shape, sources.shape]):
            raise ValueError(
                "fun must return a pair: g(x), and the mean of g'(x) over the last axis. For x of "
                f"shape {sources.shape} it returned {shapes or 'one value'}."
            )
        g, g_prime = result[0], np.reshape(result[1], (len(W), -1)).mean(axis=1, dtype=np.float64)
        if not (np.isfinite(g).all() and np.isfinite(g_prime).all()):
            raise ValueError(
                "fun returned NaN or infinity. It must be finite for sources of unit variance, "
                f"which here reach {abs(W @ Z).max():.3g}."
            )
        return g @ Z.T, g_prime * Z.shape[1]

    return block.sum_over_spans(on_span)
