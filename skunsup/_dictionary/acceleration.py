"""Two ways to get more from a round of steps: one for noisy batches, and one for exact ones."""

import numpy as np
from numpy.typing import NDArray

from skunsup._dictionary.atom_update import as_atoms

_MOMENTUM = 0.8


class Averaging:
    """The mean of the second half of the iterates, which cancels their noise (Polyak-Ruppert)."""

    def __init__(self, atoms: NDArray, n_steps: int) -> None:
        self._total, self._n_to_skip = np.zeros_like(atoms), n_steps // 2

    def next_start(self, atoms: NDArray) -> NDArray:
        self._n_to_skip -= 1
        if self._n_to_skip < 0:
            self._total += atoms
        return atoms

    def result(self) -> NDArray:
        return as_atoms(self._total)


class Momentum:
    """Each step starts beyond the end of the last one. That would amplify any noise."""

    def __init__(self, atoms: NDArray, positive: bool) -> None:
        self._last, self._positive, self._is_first = atoms, positive, True

    def next_start(self, atoms: NDArray) -> NDArray:
        previous, self._last = self._last, atoms
        if self._is_first:  # The first step makes up for the atoms that were relocated.
            self._is_first = False
            return atoms
        return as_atoms(atoms + _MOMENTUM * (atoms - previous), self._positive)

    def result(self) -> NDArray:
        return self._last
