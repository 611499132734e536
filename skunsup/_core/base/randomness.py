"""What `random_state` may be, and the generator that it stands for."""

from typing import TypeAlias

import numpy as np
from sklearn.utils import check_random_state

Seed: TypeAlias = int | np.random.RandomState | np.random.Generator | None

RANDOM_STATE = ["random_state", np.random.Generator]  # For `_parameter_constraints`.


def random_generator(random_state: Seed) -> np.random.RandomState:
    """As scikit-learn's `check_random_state`. A `Generator` lends its stream, and moves on."""
    if isinstance(random_state, np.random.Generator):
        return np.random.RandomState(random_state.bit_generator)
    return check_random_state(random_state)
