"""The penalty, the precision and the atoms that learning starts from."""

import math

import numpy as np
from numpy.random import Generator
from numpy.typing import DTypeLike, NDArray

from skunsup._core.data.blocks import as_dense
from skunsup._core.data.memory import check_room
from skunsup._core.data.moments import Moments
from skunsup._core.data.rows import Rows
from skunsup._dictionary.atom_update import as_atoms
from skunsup._dictionary.batches import random_rows
from skunsup._dictionary.outliers import GROSS, typical_length

_ALPHA_PER_DEVIATION = 0.75  # Less finds atoms slowly, and more bends them towards each other.
_WIDE = 128  # Features, from which the products with the rows are most of the work.
_COPIES = 8  # Of the atoms and of their Gram matrix, on average, that a step holds.


def automatic_alpha(moments: Moments, dtype: DTypeLike) -> float:
    """A share of the spread of an entry, or of its size if the rows are all the same."""
    spread = math.sqrt(np.mean(moments.squares / moments.count))
    size = math.sqrt(np.mean(moments.mean**2))
    return _ALPHA_PER_DEVIATION * (spread if spread > np.finfo(dtype).eps * size else size)


def learning_dtype(moments: Moments, magnitude: float, alpha: float) -> DTypeLike:
    """float32 where it saves time, its range holds squares, and its error is far below `alpha`."""
    length = typical_length(moments)
    is_safe = 1e-12 < max(length, magnitude / GROSS) < min(200 * alpha, 1e12)
    return np.float32 if is_safe and len(moments.mean) >= _WIDE else np.float64


def check_room_for(n_atoms: int, n_features: int) -> None:
    check_room(
        _COPIES * 8 * n_atoms * (n_atoms + n_features),
        f"A dictionary of {n_atoms:,} atoms of {n_features:,} features",
        "Lower n_components, which by default is the number of features.",
    )


def random_atoms(table: Rows, n_atoms: int, positive: bool, rng: Generator) -> NDArray:
    """Rows of the table, and random directions where those are too few or zero."""
    rows = rng.permutation(as_dense(random_rows(table, n_atoms, rng)))
    rows = rows[rows.any(axis=1)]
    atoms = np.vstack([rows, rng.standard_normal((n_atoms - len(rows), rows.shape[1]))])
    return as_atoms(abs(atoms) if positive else atoms)
