"""What is minimised, and the unit in which the solvers measure it."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from skunsup._core.data.value_range import ValueRange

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

    def in_unit(self, unit: float) -> "Objective":
        return Objective(self.beta, *(penalty.in_unit(unit, self.beta) for penalty in self[1:]))


def working_unit(value_range: ValueRange, beta: float) -> float:
    """What to divide X by so that its powers neither overflow nor vanish.

    The solvers take the same steps in any unit, so ordinary data is spared the division.
    """
    exponent = math.log2(value_range.unit)
    return 1.0 if abs(exponent) * max(abs(beta), 2) <= 32 else 4.0 ** (exponent // 2)
