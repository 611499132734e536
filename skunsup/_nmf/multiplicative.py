"""Any beta-divergence, by joint multiplicative updates (Marmin, Goulart and Févotte 2023).

One bound on the loss, taken at the current W @ H, is minimised over W and then over H. So an
iteration predicts each entry once, where the classical updates do so twice.
"""

import numpy as np
from numpy.typing import NDArray

from skunsup._core.blocks import Block
from skunsup._core.jit import kernel
from skunsup._core.products import add_transposed_product, aligned_zeros, multiply
from skunsup._core.rows import Rows
from skunsup._nmf.descent import Estimate, Factor, Solver, Start
from skunsup._nmf.divergence import Packed, pack_components, padded, slopes
from skunsup._nmf.objective import KULLBACK_LEIBLER, Objective, Penalty


class Multiplicative(Solver):
    stride = 5  # The logarithms in the loss cost as much as a step.

    def __init__(
        self, rows: Rows, start: Start, objective: Objective, past: Estimate | None = None
    ) -> None:
        # Powers of the predictions span more than float32 can hold.
        dtype = rows.dtype if objective.beta == KULLBACK_LEIBLER else np.dtype(np.float64)
        settings = objective.beta, dtype
        start = Start(
            rows.keep(_lifted, start.codes, *settings), _lifted(None, start.Ht, *settings)
        )
        super().__init__(rows, start, objective, past)

    def step(self, momentum: float, *, measure: bool) -> float:
        (beta, on_codes, on_components), Ht = self.objective, self.components.ahead
        packed = pack_components(Ht, Ht.dtype, self.rows.is_sparse)
        loss, pull, push = self.rows.update(
            _update_codes, self.codes, packed, beta, on_codes, momentum, measure
        )
        loss += on_components.of(Ht)

        pull, evidence = pull[:, : Ht.shape[1]], _penalised(push, Ht, on_components)
        exponent = _exponent(beta, on_components)
        if self.past is not None:  # Its bounds have their minimum at its components.
            pull += self.past.evidence * _quotient(self.past.Ht, Ht) ** (1 / exponent)
            evidence = evidence + self.past.evidence
        factors = _quotient(pull, evidence) ** exponent
        _multiply_by(factors.astype(Ht.dtype, copy=False), *self.components, momentum, _floor(beta))
        self.evidence = evidence
        return loss


def _update_codes(
    block: Block,
    W: Factor,
    packed: Packed,
    beta: float,
    penalty: Penalty,
    momentum: float,
    measure: bool,
) -> tuple[float, NDArray, NDArray]:
    """Update a block's codes. Return its loss before that, and the pull and push on Ht."""
    loss, pull, push = slopes(block, W.ahead, packed, beta, measure=measure)
    loss += penalty.of(W.ahead)
    old, k = padded(W.ahead), W.ahead.shape[1]

    def on_codes(slope: Block) -> NDArray:
        product = np.empty_like(W.ahead)
        multiply(slope, packed.Ht, product)
        return product

    def on_components(slope: Block, weights: NDArray) -> NDArray:
        product = aligned_zeros((block.shape[1], weights.shape[1]), np.float64)
        add_transposed_product(slope, weights, product)
        return product

    pushed = packed.sums.astype(old.dtype) if beta == KULLBACK_LEIBLER else on_codes(push)
    factors = _quotient(on_codes(pull), _penalised(pushed, W.ahead, penalty))
    factors **= _exponent(beta, penalty)
    _multiply_by(factors, *W, momentum, _floor(beta))
    if beta == KULLBACK_LEIBLER:
        return loss, on_components(pull, old), np.ones((1, len(old))) @ W.last

    factors = padded(_quotient(W.last, old[:, :k]))
    factors[factors == 0] = 1  # The codes are zero there, and a negative power of it is not.
    pull_weights = old * (factors ** (beta - 1) if beta <= 2 else factors)
    push_weights = old * (factors**beta if beta >= 1 else factors)
    return loss, on_components(pull, pull_weights), on_components(push, push_weights)[:, :k]


def _penalised(push: NDArray, F: NDArray, penalty: Penalty) -> NDArray:
    return push + penalty.l1 + (penalty.l2 * F if penalty.l2 else 0)


def _quotient(numerator: NDArray, denominator: NDArray) -> NDArray:
    """Zero where the denominator is: nothing pulls on an entry that nothing pushes on."""
    return numerator / np.where(denominator > np.finfo(denominator.dtype).tiny, denominator, np.inf)


def _exponent(beta: float, penalty: Penalty) -> float:
    """The power of pull / push that surely lowers the objective (Tan and Févotte 2013)."""
    steepest = max(beta, 2 if penalty.l2 else 1)
    return 1 / (steepest - min(beta - 1, 1))


def _floor(beta: float) -> float:
    """No entry falls below this share of the largest in its row, so that it can grow back.

    Below beta = 1, the faintest entries of X count as much as the loudest.
    """
    return 1e-7 if beta >= 1 else 1e-13


def _lifted(block: Block, F: NDArray, beta: float, dtype: np.dtype) -> NDArray:
    """A start without zeros, which no multiplication would move."""
    F = F.astype(dtype)
    largest = F.max(axis=1, keepdims=True)
    return np.maximum(F, _floor(beta) * np.where(largest > 0, largest, F.max() or 1))


@kernel
def _multiply_by(
    factors: NDArray, ahead: NDArray, last: NDArray, momentum: float, floor: float
) -> None:
    for i in range(len(ahead)):
        largest = 0.0
        for j in range(ahead.shape[1]):
            ahead[i, j] *= factors[i, j]
            largest = max(largest, ahead[i, j])
        for j in range(ahead.shape[1]):
            new, old = max(ahead[i, j], floor * largest), last[i, j]
            # Momentum acts on the logarithm. This is (new / old) ** momentum, but bounded.
            both, change = new + old + 1e-300, momentum * (new - old)
            last[i, j], ahead[i, j] = new, new * ((both + change) / (both - change))
