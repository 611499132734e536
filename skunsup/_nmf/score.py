"""The loss on hidden columns."""

from functools import partial

import numpy as np
from numpy.typing import NDArray

from skunsup._core.base.held_out import Fold, hidden_column_score
from skunsup._core.data.blocks import Block
from skunsup._core.data.rows import Rows
from skunsup._nmf.coding import Coder
from skunsup._nmf.divergence import divergence
from skunsup._nmf.objective import KULLBACK_LEIBLER, Penalty

SMOOTHING = 0.01  # The share of a prediction that comes from the training means.


def score(rows: Rows, H: NDArray, beta: float, penalty: Penalty, means: NDArray) -> float:
    def make_coder(shown: NDArray) -> Coder:
        return Coder(shown[:-1], shown[-1], beta=beta, penalty=penalty, dtype=rows.dtype)

    # A column that was empty in training gets the mean of the emptiest other one.
    means = np.maximum(means, means[means > 0].min() if means.any() else 1.0)
    # The means are cut into folds as one more component.
    return hidden_column_score(rows, np.vstack([H, means]), make_coder, partial(_hidden_loss, beta))


def _hidden_loss(beta: float, block: Block, W: NDArray, fold: Fold) -> float:
    H = fold.components[:-1]
    W = W[:, : len(H)]  # With a single column the codes are zeros, and the means have one too.
    if beta > KULLBACK_LEIBLER:
        return divergence(block, W, H, beta)
    # These losses are infinite where zero is wrongly predicted.
    W = np.column_stack([W * (1 - SMOOTHING), np.full(len(W), SMOOTHING)])
    return divergence(block, W, fold.components, beta)
