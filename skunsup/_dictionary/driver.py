"""Dictionary learning from a whole table, or from one more chunk of a stream."""

import math
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from skunsup._core.base.progress import Advance
from skunsup._core.data.moments import Moments
from skunsup._core.data.rows import Rows
from skunsup._core.linalg.lasso import Problem
from skunsup._core.linalg.signs import signs
from skunsup._dictionary import online, start, stream
from skunsup._dictionary.atom_update import as_atoms
from skunsup._dictionary.batches import rows_in_memory
from skunsup._dictionary.outliers import limit_by_history, tame_outliers
from skunsup._dictionary.settings import Settings
from skunsup._dictionary.stream import State
from skunsup._dictionary.transforms import total_usage


class Options(NamedTuple):
    n_atoms: int
    alpha: float | None  # None is automatic.
    n_nonzero: int | None
    positive_code: bool
    positive_dict: bool
    dict_init: NDArray | None
    batch_size: int | None

    def settings(self, automatic_alpha: float, rng: Generator, advance: Advance) -> Settings:
        alpha = automatic_alpha if self.alpha is None else self.alpha
        problem = Problem(0.0 if self.n_nonzero else alpha, self.n_nonzero, self.positive_code)
        return Settings(problem, self.positive_dict, self.batch_size, rng, advance, automatic_alpha)


class Fit(NamedTuple):
    state: State
    problem: Problem
    moments: Moments  # Of the rows so far, for the automatic penalty.
    n_passes: int = 1
    converged: bool = True


def fit_table(
    rows: Rows, options: Options, tol: float, max_iter: int, rng: Generator, advance: Advance
) -> Fit:
    in_memory, atoms = _start(rows, options, rng)
    rows, in_memory, moments, magnitude = tame_outliers(rows, in_memory)
    settings = options.settings(start.automatic_alpha(moments, rows.dtype), rng, advance)
    dtype = start.learning_dtype(moments, magnitude, settings.problem.alpha)
    settings, max_rows = settings._replace(dtype=dtype), max_iter * rows.shape[0]

    learned = online.Learned(atoms)
    if options.dict_init is None:
        learned = online.warm_up(in_memory, learned, settings, max_rows // 2)
    learned = online.learn(rows, in_memory, learned, settings, tol, max_rows)

    atoms = learned.atoms.astype(rows.dtype)
    usage = total_usage(rows, settings.coder(atoms))
    if options.dict_init is None:
        atoms, usage = _ordered(atoms, usage, options.positive_code)
    state = State(atoms, usage, rows.shape[0], learned.n_steps)
    n_passes = min(math.ceil(learned.n_rows / rows.shape[0]), max_iter)
    return Fit(state, settings.problem, moments, n_passes, learned.converged or not max_iter)


def fit_chunk(
    rows: Rows,
    options: Options,
    state: State | None,
    earlier: Moments | None,
    rng: Generator,
    advance: Advance,
) -> Fit:
    """Go on from the `state` and the moments of the `earlier` rows, if there are any."""
    if state is None:
        in_memory, atoms = _start(rows, options, rng)
        state = stream.random_start(atoms)
        if options.dict_init is not None:
            state = state._replace(n_to_warm_up=0)
    else:
        in_memory = rows_in_memory(rows, len(state.atoms), rng)
        state = state._replace(atoms=as_atoms(state.atoms))
    rows, in_memory = limit_by_history(rows, earlier), limit_by_history(in_memory, earlier)
    rows, in_memory, moments, _ = tame_outliers(rows, in_memory)
    moments = moments if earlier is None else earlier + moments
    settings = options.settings(start.automatic_alpha(moments, rows.dtype), rng, advance)
    return Fit(stream.learn_from_chunk(rows, in_memory, state, settings), settings.problem, moments)


def _start(rows: Rows, options: Options, rng: Generator) -> tuple[Rows, NDArray]:
    """The rows for small batches, and the first atoms."""
    start.check_room_for(options.n_atoms, rows.shape[1])
    in_memory = rows_in_memory(rows, options.n_atoms, rng)
    if options.dict_init is not None:
        return in_memory, as_atoms(options.dict_init, options.positive_dict)
    return in_memory, start.random_atoms(in_memory, options.n_atoms, options.positive_dict, rng)


def _ordered(atoms: NDArray, usage: NDArray, positive_code: bool) -> tuple[NDArray, NDArray]:
    """The most used first, and with fixed signs where the codes leave those free."""
    order = np.argsort(-usage, kind="stable")
    atoms = atoms[order]
    return (atoms if positive_code else atoms * signs(atoms)[:, None]), usage[order]
