"""Dictionary learning from rows that arrive in chunks, of which only sums are remembered.

An atom's inertia is a share of its past usage, so steps shrink as in Mairal et al. (2010). That
alone would let a stream sorted by class bend the atoms of its earlier classes. So when a batch uses
the atoms in a new way, the least needed atoms are first relocated to its residuals, and those that
it hardly uses get more inertia.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from skunsup._core.data.gather import gather
from skunsup._core.data.rows import Rows
from skunsup._dictionary.atom_update import as_atoms, update_atoms
from skunsup._dictionary.batches import Batches, Part, random_parts
from skunsup._dictionary.relocation import Move, Residuals, Sample, best_moves, relocated
from skunsup._dictionary.settings import Settings
from skunsup._dictionary.statistics import batch_statistics

_BATCH_SIZE = 256
_STORED_STEPS = 16  # For a chunk that is not in memory, where each step is a pass.
_MEMORY, _MAX_MEMORY = 0.1, 2.0  # An atom's inertia, as a share of its past usage.
_PRIOR = 2.0  # Each atom also has the inertia of this many rows.
_DRIFT = 0.25  # The share of use that must shift between atoms for a batch to count as new.
_ROWS_PER_ATOM = 4  # So many show how the atoms are used. Without drift, moves are tried as often.
_ROWS_TO_MOVE = 16  # A smaller batch cannot tell a missing atom from noise.
_TRIES = 3
_WARM_UP_ROWS_PER_ATOM = 200
_ALIKE = 0.6  # The cosine above which a twin takes over from an atom that moves.


class State(NamedTuple):
    atoms: NDArray
    usage: NDArray  # Each atom's sum of squared codes.
    n_rows: int = 0  # That `usage` is summed over.
    n_steps: int = 0
    n_to_warm_up: int = 0  # Rows still to be coded with the automatic penalty, if that is larger.


def random_start(atoms: NDArray) -> State:
    """From random atoms, OMP and a small penalty settle in poor optima, so the lasso goes first."""
    return State(atoms, np.zeros(len(atoms)), n_to_warm_up=_WARM_UP_ROWS_PER_ATOM * len(atoms))


def learn_from_chunk(rows: Rows, in_memory: Rows, state: State, settings: Settings) -> State:
    """A pass in small batches over the rows `in_memory`, and in large ones if there are more."""
    batches = Batches(in_memory, settings.rng)
    n_batches = max(1, batches.n_rows // (settings.batch_size or _BATCH_SIZE))
    for size in np.diff(np.arange(n_batches + 1) * batches.n_rows // n_batches).tolist():
        state = _step(in_memory, batches.draw(size), size, state, settings)
    if in_memory.shape != rows.shape:
        for part in random_parts(_STORED_STEPS, settings.rng):
            state = _step(rows, part, -(-rows.shape[0] // _STORED_STEPS), state, settings)
    return state


def _step(rows: Rows, batch: NDArray | Part, size: int, state: State, settings: Settings) -> State:
    if state.n_to_warm_up:
        settings = settings.with_penalty(settings.automatic_alpha) or settings
    statistics = batch_statistics(rows, batch, settings.coder(state.atoms))
    drifts = _has_drifted(state, statistics.A.diagonal(), size)
    if not isinstance(batch, Part) and _is_relocation_due(state, size, drifts):
        before, state = state, _relocate(rows, batch, state, settings)
        if state is not before:
            statistics = batch_statistics(rows, batch, settings.coder(state.atoms))
    used = statistics.A.diagonal()
    inertia = _inertia(state, used, size, drifts)
    atoms = update_atoms(state.atoms, statistics, settings.positive_dict, inertia)
    settings.advance(size)
    n_left = max(state.n_to_warm_up - size, 0)
    return State(atoms, state.usage + used, state.n_rows + size, state.n_steps + 1, n_left)


def _has_drifted(state: State, used: NDArray, size: int) -> bool:
    """Whether a batch's usage differs from the past's. A small one differs more by chance."""
    shift = abs(_shares(used) - _shares(state.usage)).sum() / 2
    return shift > _DRIFT * max(1, _ROWS_PER_ATOM * len(used) / size) ** 0.5


def _is_relocation_due(state: State, size: int, drifts: bool) -> bool:
    period = _ROWS_PER_ATOM * len(state.atoms)
    is_possible = state.n_rows > 0 and size >= _ROWS_TO_MOVE
    return is_possible and (drifts or state.n_rows % period + size >= period)


def _inertia(state: State, used: NDArray, size: int, drifts: bool) -> NDArray:
    memory: NDArray | float = _MEMORY
    if drifts:  # The atoms that these rows use less than the past did belong to other classes.
        memory = np.clip(_shares(state.usage) / (_shares(used) + 1e-9), _MEMORY, _MAX_MEMORY)
    return memory * state.usage + _PRIOR * used.sum() / size


def _relocate(rows: Rows, batch: NDArray, state: State, settings: Settings) -> State:
    """Move atoms to what half of a batch lacks, if the rest gains more than the past loses."""
    first, second = (Sample(gather(rows, batch[half::2], np.float64)) for half in range(2))
    for _ in range(_TRIES):
        coder = settings.coder(state.atoms)
        training, validation = Residuals(first, coder), Residuals(second, coder)
        used = np.bincount(validation.Z.indices, validation.Z.data**2, len(state.atoms))
        usage = np.maximum(state.usage * (second.n_rows / state.n_rows), used)
        *moves, _ = best_moves(usage, training, validation, settings.positive_dict)
        if not moves:
            break
        state, first, second = _merge_and_move(state, moves), second, first
    return state


def _merge_and_move(state: State, moves: list[Move]) -> State:
    """Make the moves. An atom that leaves is first merged into its twin, with its past use."""
    atoms, usage = state.atoms.copy(), state.usage.copy()
    for move in moves:
        cosine, pair = atoms[move.atom] @ atoms[move.twin], [move.twin, move.atom]
        if abs(cosine) > _ALIKE and usage[pair].all():
            atoms[move.twin] = as_atoms((usage[pair] * [[1, cosine]]) @ atoms[pair])
            usage[move.twin] += usage[move.atom] * cosine**2
        usage[move.atom] = 0
    return state._replace(atoms=relocated(atoms, moves), usage=usage)


def _shares(usage: NDArray) -> NDArray:
    return usage / (usage.sum() or 1)
