"""What is minimised."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

FROBENIUS, KULLBACK_LEIBLER, ITAKURA_SAITO = 2.0, 1.0, 0.0
NAMED_BETAS = {
    "frobenius": FROBENIUS,
    "kullback-leibler": KULLBACK_LEIBLER,
    "itakura-saito": ITAKURA_SAITO,
}

_OVERWHELMING = 1e25  # A penalty that empties any model, and still fits in float32.


class Penalty(NamedTuple):
    """`l1 * F.sum() + 0.5 * l2 * (F**2).sum()` on a factor F."""

    l1: float
    l2: float

    @classmethod
    def mixed(cls, alpha: float, l1_ratio: float) -> "Penalty":
        return cls(float(alpha * l1_ratio), float(alpha * (1 - l1_ratio)))

    def of(self, F: NDArray) -> float:
        if not any(self):
            return 0.0
        F = F.astype(np.float64, copy=False)
        return float(self.l1 * F.sum() + 0.5 * self.l2 * np.vdot(F, F))

    def times(self, count: int) -> "Penalty":
        return Penalty(self.l1 * count, self.l2 * count)

    def in_unit(self, unit: float, beta: float) -> "Penalty":
        """The same penalty for `X / unit`, whose factors are smaller by `sqrt(unit)`."""

        def rescaled(weight: float, power: float) -> float:
            logarithm = math.log(weight) + power * math.log(unit) if weight else -math.inf
            return math.exp(min(logarithm, math.log(_OVERWHELMING)))

        return Penalty(rescaled(self.l1, 0.5 - beta), rescaled(self.l2, 1 - beta))


class Objective(NamedTuple):
    """The beta-divergence of W @ H from X, plus a penalty on each factor."""

    beta: float
    on_codes: Penalty
    on_components: Penalty

    @property
    def is_penalised(self) -> bool:
        return any(self.on_codes + self.on_components)

    def for_table(self, shape: tuple[int, int], unit: float) -> "Objective":
        """From penalties per column and per row of X, those on the factors of `X / unit`."""
        on_codes, on_components = self.on_codes.times(shape[1]), self.on_components.times(shape[0])
        beta = self.beta
        return Objective(beta, on_codes.in_unit(unit, beta), on_components.in_unit(unit, beta))
