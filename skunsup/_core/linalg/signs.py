"""The one rule for the sign of a component, where its sign is free."""

import numpy as np
from numpy.typing import NDArray

_TIE = 1e-4  # Above what rounding to float32 does to a well-separated component.


def signs(components: NDArray) -> NDArray:
    """For each row, the +1 or -1 that makes its largest entry positive.

    Of entries that tie for the largest magnitude, the first decides, so that rounding does not.
    """
    sizes = np.abs(components)
    first = (sizes >= (1 - _TIE) * sizes.max(axis=1, keepdims=True)).argmax(axis=1)
    negative = components[np.arange(len(components)), first] < 0
    return (1 - 2 * negative).astype(components.dtype)
