"""The generator for a `random_state`."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

_spare_generators: list[np.random.RandomState] = []


@contextmanager
def seeded(random_state: Any) -> Iterator[np.random.RandomState]:
    """`check_random_state`. It reuses generators, as making one is a tenth of a small fit."""
    if not isinstance(random_state, int):
        yield check_random_state(random_state)
        return
    try:
        rng = _spare_generators.pop()
    except IndexError:
        rng = np.random.RandomState()
    rng.seed(random_state)
    yield rng
    _spare_generators.append(rng)
