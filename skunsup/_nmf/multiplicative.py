"""Any beta-divergence, by joint multiplicative updates (Marmin, Goulart and Févotte 2023).

One bound on the loss, taken at the current W @ H, is minimised over W and then over H. So an
iteration predicts each entry once, where the classical updates do so twice.
"""

import numpy as np
from numpy.typing import NDArray

from skunsup._core.data.blocks import Block
from skunsup._core.data.rows import Rows
from skunsup._core.linalg.products import add_transposed_product, multiply, padded_zeros
from skunsup._core.simd.aligned import aligned_zeros
from skunsup._core.simd.jit import kernel
from skunsup._nmf.descent import Estimate, Factor, Solver, Start
from skunsup._nmf.divergence import Packed, pack_components, padded, slopes
from skunsup._nmf.objective import KULLBACK_LEIBLER, Objective, Penalty

_TINY = 1e-200  # It turns 0 / 0 into 0.


class Multiplicative(Solver):
    stride = 5  # The logarithms in the loss cost as much as a step.

    def __init__(
        self, rows: Rows, start: Start, objective: Objective, past: Estimate | None = None
    ) -> None:
        # Powers of the predictions span more than float32 can hold.
        dtype = rows.dtype if objective.beta == KULLBACK_LEIBLER else np.dtype(np.float64)
        codes = rows.states().keep(_floored, start.codes, objective.beta, dtype)
        Ht = _floored(start.Ht, objective.beta, dtype)
        super().__init__(rows, Start(codes, Ht), objective, past)
        # Growth from the floor is so slow that it would pass for convergence (Chi and Kolda 2012).
        # So an entry that wants to double is lifted at once to this share of its row's largest.
        self.lift = 0.02 if objective.beta >= 1 else 0.0

    def step(self, momentum: float, *, measure: bool) -> float:
        (beta, on_codes, on_components), Ht = self.objective, self.components.ahead
        if momentum == 0:  # A restart: the lifts may have caused it.
            self.lift /= 4
        lift = self.lift * momentum
        packed = pack_components(Ht, Ht.dtype, self.rows.is_sparse)
        loss, pull, push = self.rows.update(
            _update_codes, self.codes, packed, beta, on_codes, lift, momentum, measure
        )
        loss += on_components.of(Ht)

        # The penalties and the past only add to the two sides of the gradient.
        k, exponent = Ht.shape[1], _exponent(beta, on_components)
        self.evidence = push + on_components.l1 + (on_components.l2 and on_components.l2 * Ht)
        if self.past is not None:  # Its bounds have their minimum at its components.
            shift = self.past.Ht / (Ht + np.float64(_TINY))
            pull[:, :k] += self.past.evidence * shift ** (1 / exponent)
            self.evidence = self.evidence + self.past.evidence
        pull, push = (side.astype(Ht.dtype, copy=False) for side in (pull, self.evidence))
        _rescale(pull, push, 0.0, 0.0, exponent, _floor(beta), lift, momentum, *self.components)
        return loss


def _update_codes(
    block: Block,
    W: Factor,
    packed: Packed,
    beta: float,
    penalty: Penalty,
    lift: float,
    momentum: float,
    measure: bool,
) -> tuple[float, NDArray, NDArray]:
    """Update a block's codes. Return its loss before that, and the pull and push on Ht."""
    loss, pull, push = slopes(block, W.ahead, packed, beta, measure=measure)
    loss += penalty.of(W.ahead)
    (n_rows, k), is_kl = W.ahead.shape, beta == KULLBACK_LEIBLER

    def on_codes(slope: Block) -> NDArray:
        product = padded_zeros(n_rows, k, W.ahead.dtype)
        multiply(slope, packed.Ht, product)
        return product

    def on_components(slope: Block, weights: NDArray) -> NDArray:
        product = aligned_zeros((block.shape[1], weights.shape[1]), np.float64)
        add_transposed_product(slope, weights, product)
        return product

    old, pushed = on_codes(pull), packed.sums[np.newaxis] if is_kl else on_codes(push)
    _rescale(old, pushed, *penalty, _exponent(beta, penalty), _floor(beta), lift, momentum, *W)
    if is_kl:
        return loss, on_components(pull, old), np.ones((1, n_rows)) @ W.last

    old = old[:, :k]
    growth = np.divide(W.last, old, out=np.ones_like(old), where=W.last > 0)
    bent = old * growth ** (beta - 1)
    pull_weights = padded(bent if beta <= 2 else W.last)
    push_weights = padded(bent * growth if beta >= 1 else W.last)
    return loss, on_components(pull, pull_weights), on_components(push, push_weights)[:, :k]


def _exponent(beta: float, penalty: Penalty) -> float:
    """The power of pull / push that surely lowers the objective (Tan and Févotte 2013)."""
    steepest = max(beta, 2 if penalty.l2 else 1)
    return 1 / (steepest - min(beta - 1, 1))


def _floor(beta: float) -> float:
    """No entry falls below this share of the largest in its row, so that it can grow back.

    Below beta = 1, the faintest entries of X count as much as the loudest.
    """
    return 1e-6 if beta >= 1 else 1e-13


def _floored(F: NDArray, beta: float, dtype: np.dtype) -> NDArray:
    """A start without zeros, which no multiplication would move."""
    F = F.astype(dtype)
    largest = F.max(axis=1, keepdims=True)
    return np.maximum(F, _floor(beta) * np.where(largest > 0, largest, F.max() or 1))


@kernel
def _rescale(
    pull: NDArray,
    push: NDArray,
    l1: float,
    l2: float,
    exponent: float,
    floor: float,
    lift: float,
    momentum: float,
    ahead: NDArray,
    last: NDArray,
) -> None:
    """Multiply a factor by `(pull / push) ** exponent`. `push` may be one row for all.

    `pull` is overwritten by the old `ahead`, which so comes padded for the next product.
    """
    n_rows, k = ahead.shape
    for i in range(n_rows):
        pushed, largest = push[min(i, len(push) - 1)], 0.0
        for j in range(k):
            ratio = pull[i, j] / (pushed[j] + l1 + l2 * ahead[i, j] + _TINY)
            pull[i, j], ahead[i, j] = ahead[i, j], ratio
        for j in range(k if exponent != 1 else 0):  # Under an `if`, LLVM takes the power anyway.
            ahead[i, j] **= exponent
        for j in range(k):
            largest = max(largest, ahead[i, j] * pull[i, j])
        for j in range(k):
            least = largest * max(floor, lift * min(ahead[i, j] - 1, 1.0))
            new, old = max(ahead[i, j] * pull[i, j], least), last[i, j]
            # Momentum acts on the logarithm. This is (new / old) ** momentum, but bounded.
            both, change = new + old + _TINY, momentum * (new - old)
            last[i, j], ahead[i, j] = new, new * ((both + change) / (both - change))
