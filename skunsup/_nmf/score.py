"""The loss on hidden columns."""

from functools import partial

import numpy as np
from numpy.typing import NDArray

from skunsup._core.blocks import Block
from skunsup._core.held_out import Fold, hidden_column_score
from skunsup._core.rows import Rows
from skunsup._nmf.coding import Coder
from skunsup._nmf.divergence import divergence
from skunsup._nmf.objective import KULLBACK_LEIBLER, Penalty

SMOOTHING = 0.01  # The share of a prediction that comes from the training means.


def score(rows: Rows, H: NDArray, beta: float, penalty: Penalty, means: NDArray) -> float:
    make_coder = partial(Coder, beta=beta, penalty=penalty, dtype=rows.dtype)
    # A column that was empty in training gets the mean of the emptiest other one.
    means = np.maximum(means, means[means > 0].min() if means.any() else 1.0)
    return hidden_column_score(rows, H, make_coder, partial(_hidden_loss, beta, means))


def _hidden_loss(beta: float, means: NDArray, block: Block, W: NDArray, fold: Fold) -> float:
    H = fold.components
    if beta <= KULLBACK_LEIBLER:  # These losses are infinite where zero is wrongly predicted.
        W = np.column_stack([W * (1 - SMOOTHING), np.full(len(W), SMOOTHING)])
        H = np.vstack([H, means[fold.hidden]])
    return divergence(block, W, H, beta)
