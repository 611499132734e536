"""The penalty and the atoms that learning starts from."""

import math

import numpy as np
from numpy.random import Generator
from numpy.typing import DTypeLike, NDArray

from skunsup._core.blocks import as_dense
from skunsup._core.memory import check_room
from skunsup._core.moments import Moments
from skunsup._dictionary.batches import Batches
from skunsup._dictionary.coder import Problem
from skunsup._dictionary.descent import unit_rows
from skunsup._dictionary.online import Settings, learn

_ALPHA_PER_DEVIATION = 0.75  # Less finds atoms slowly, and more bends them towards each other.
_WARM_UP_TOL = 1e-2
_COPIES = 8  # Of the atoms and of their Gram matrix, on average, that a step holds.


def automatic_alpha(moments: Moments, dtype: DTypeLike) -> float:
    """A share of the spread of an entry, or of its size if the rows are all the same."""
    spread = math.sqrt(np.mean(moments.squares / moments.count))
    size = math.sqrt(np.mean(moments.mean**2))
    return _ALPHA_PER_DEVIATION * (spread if spread > np.finfo(dtype).eps * size else size)


def starting_atoms(batches: Batches, n_atoms: int, positive: bool, rng: Generator) -> NDArray:
    """Rows of the data, and random directions where those are too few or zero."""
    check_room(
        _COPIES * 8 * n_atoms * (n_atoms + batches.n_features),
        f"A dictionary of {n_atoms:,} atoms of {batches.n_features:,} features",
        "Lower n_components, which by default is the number of features.",
    )
    rows = rng.permutation(as_dense(batches.sample(n_atoms)))
    rows = rows[rows.any(axis=1)]
    atoms = np.vstack([rows, rng.standard_normal((n_atoms - len(rows), rows.shape[1]))])
    return unit_rows(abs(atoms) if positive else atoms)


def warm_up(
    batches: Batches, atoms: NDArray, settings: Settings, alpha: float, max_rows: int
) -> tuple[NDArray, int]:
    """Learn with `alpha` first if the problem's penalty is far smaller. Also return the steps.

    Codes that are hardly penalised leave little residual, so they move the atoms only slowly.
    """
    if settings.problem.alpha >= alpha / 3:
        return atoms, 0
    easier = settings._replace(problem=Problem(alpha, None, settings.problem.positive))
    return learn(batches, atoms, easier, _WARM_UP_TOL, max_rows)[:2]
