"""Dictionary learning from rows that arrive in chunks, of which only sums are remembered.

An atom resists a step in proportion to its past use, so steps shrink as in Mairal et al. (2010).
That alone would let a stream sorted by class bend the atoms of its earlier classes. So when a
batch uses the atoms in a new way, its residuals first claim those that the past would miss least,
and the atoms that it has little use for hold on harder.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from skunsup._core.data.rows import Rows
from skunsup._dictionary.batches import Batches, random_parts
from skunsup._dictionary.coder import Coder
from skunsup._dictionary.descent import batch_statistics, descend, unit_rows
from skunsup._dictionary.online import Settings
from skunsup._dictionary.relocation import Move, best_moves, coded, relocated

_BATCH_SIZE = 256
_DISTANT_STEPS = 16  # For a chunk that is not in memory, where each step is a pass.
_MEMORY, _MAX_MEMORY = 0.1, 2.0  # The share of an atom's past use that resists a step.
_PRIOR = 2.0  # Each atom also resists as if it had served this many rows alone.
_DRIFT = 0.25  # The share of use that must shift between atoms for a batch to count as new.
_ROWS_PER_ATOM = 4  # So many show how the atoms are used. Without drift, moves are tried as often.
_ROWS_TO_MOVE = 16  # A smaller batch cannot tell a missing atom from noise.
_TRIES = 3
_ALIKE = 0.6  # The cosine above which a twin takes over from an atom that moves.


class State(NamedTuple):
    atoms: NDArray
    usage: NDArray  # Each atom's sum of squared codes.
    n_rows: int = 0  # That `usage` is summed over.
    n_steps: int = 0


def learn_from_chunk(rows: Rows, at_hand: Rows, state: State, settings: Settings) -> State:
    """A pass in small batches over the rows at hand, and in large ones if there are more."""
    batches = Batches(at_hand, settings.rng)
    n_batches = max(1, batches.n_rows // (settings.batch_size or _BATCH_SIZE))
    for size in np.diff(np.arange(n_batches + 1) * batches.n_rows // n_batches).tolist():
        state = _step(at_hand, batches.draw(size), size, state, settings)
    if at_hand.shape != rows.shape:
        for part in random_parts(_DISTANT_STEPS, settings.rng):
            state = _step(rows, part, -(-rows.shape[0] // _DISTANT_STEPS), state, settings)
    return state


def _step(rows: Rows, batch: Any, size: int, state: State, settings: Settings) -> State:
    sums = batch_statistics(rows, batch, Coder(state.atoms, settings.problem))
    period = _ROWS_PER_ATOM * len(state.atoms)
    shift = abs(_shares(sums.code_gram.diagonal()) - _shares(state.usage)).sum() / 2
    drifts = shift > _DRIFT * max(1, period / size) ** 0.5  # Few rows differ more by chance.
    is_due = drifts or state.n_rows % period + size >= period
    if is_due and state.n_rows and size >= _ROWS_TO_MOVE and rows.in_memory:
        before, state = state, _make_room(rows, batch, state, settings)
        if state is not before:
            sums = batch_statistics(rows, batch, Coder(state.atoms, settings.problem))

    used, memory = sums.code_gram.diagonal(), _MEMORY
    if drifts:  # The atoms that these rows use less than the past did belong to other classes.
        memory = np.clip(_shares(state.usage) / (_shares(used) + 1e-9), _MEMORY, _MAX_MEMORY)
    inertia = memory * state.usage + _PRIOR * used.sum() / size
    atoms = descend(state.atoms, sums, inertia, settings.positive_dict)
    settings.advance(size)
    return State(atoms, state.usage + used, state.n_rows + size, state.n_steps + 1)


def _make_room(rows: Rows, batch: NDArray, state: State, settings: Settings) -> State:
    """Move atoms to what half of a batch lacks, if the rest gains more than the past loses."""
    first, second = (rows.take(batch[half::2]).whole() for half in range(2))
    for _ in range(_TRIES):
        coder = Coder(state.atoms, settings.problem)
        source, judge = coded(first, coder), coded(second, coder)
        past = state.usage * (second.shape[0] / state.n_rows)
        needed = np.maximum(past, (judge.codes**2).sum(axis=0))
        *moves, _ = best_moves(state.atoms, needed, source, judge, settings.positive_dict)
        if not moves:
            break
        state, first, second = _hand_over(state, moves), second, first
    return state


def _hand_over(state: State, moves: list[Move]) -> State:
    """Make the moves. An atom that leaves is first merged into its twin, with its past use."""
    atoms, usage = state.atoms.copy(), state.usage.copy()
    for move in moves:
        cosine, pair = atoms[move.atom] @ atoms[move.twin], [move.twin, move.atom]
        if abs(cosine) > _ALIKE and usage[pair].all():
            atoms[move.twin] = unit_rows((usage[pair] * [[1, cosine]]) @ atoms[pair])
            usage[move.twin] += usage[move.atom] * cosine**2
        usage[move.atom] = 0
    return state._replace(atoms=relocated(atoms, moves), usage=usage)


def _shares(usage: NDArray) -> NDArray:
    return usage / (usage.sum() or 1)
