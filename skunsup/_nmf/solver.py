"""What the two solvers have in common: the factors, and one update of both for each pass."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from skunsup._core.data.blocks import Block, stored_values
from skunsup._core.data.rows import PerBlock, Rows
from skunsup._nmf.objective import FROBENIUS, Objective, Penalty
from skunsup._nmf.sparse_products import column_index
from skunsup._nmf.working_rows import stays_sparse


class Factor(NamedTuple):
    """H, or the transposed codes Wt of a block. Each has one row for each component."""

    extrapolated: NDArray  # `latest`, carried further by momentum. The next update starts here.
    latest: NDArray


class Start(NamedTuple):
    Wt: PerBlock
    H: NDArray


class Estimate(NamedTuple):
    """Components, and all that online learning keeps of the rows that gave them.

    The `statistics` are `W.T @ W` for the Frobenius loss. For the others they are the denominator
    of the multiplicative update of H, in one column if it is the same for all.
    """

    H: NDArray
    statistics: NDArray


class Solver(ABC):
    """With a `past`, the objective has a term for earlier rows, which is least at their H."""

    statistics: NDArray
    steps_per_loss = 1

    def __init__(
        self, rows: Rows, start: Start, objective: Objective, past: Estimate | None = None
    ) -> None:
        self.rows, self.objective, self.past = rows, objective, past
        self.loss_scale = rows.planned().sum(_half_powers, objective.beta)
        self.Wt = rows.states().keep(_without_momentum, start.Wt)
        self.H = _without_momentum(start.H)
        self.columns: PerBlock | None = None
        if rows.is_sparse and stays_sparse(objective.beta):
            values_change = objective.beta != FROBENIUS or rows.value_range.has_missing
            self.columns = rows.keep(column_index, values_change)

    @abstractmethod
    def step(self, momentum: float, *, measure: bool) -> float:
        """Update W, then H, and set `statistics`. With `measure`, return the objective.

        `H.latest` and `statistics` are new arrays each time, so an `estimate` stays as it is.
        """

    def estimate(self) -> Estimate:
        return Estimate(self.H.latest, self.statistics)

    def switch_to_float64(self) -> None:
        self.Wt, self.H = self.rows.states().keep(_in_float64, self.Wt), _in_float64(self.H)

    def penalty(self) -> float:
        _, on_codes, on_components = self.objective
        return self.rows.states().sum(_penalty, self.Wt, on_codes) + on_components.of(self.H.latest)


def _half_powers(block: Block, beta: float) -> float:
    """`0.5 * (X ** beta).sum()`, without the missing entries."""
    values = stored_values(block).ravel().astype(np.float64, copy=False)
    total = values @ values if beta == FROBENIUS else np.sum(values if beta == 1 else values**beta)
    return 0.5 * float(np.nansum(values**beta) if np.isnan(total) else total)


def _penalty(F: Factor, penalty: Penalty) -> float:
    return penalty.of(F.latest)


def _in_float64(F: Factor) -> Factor:
    return _without_momentum(F.latest.astype(np.float64))


def _without_momentum(start: NDArray) -> Factor:
    return Factor(np.array(start, order="C"), np.array(start, order="C"))
