"""Dictionary learning from rows that arrive in chunks.

An atom resists a step in proportion to its past use, so steps shrink as in Mairal et al. (2010).
That alone would let a stream sorted by class overwrite its earlier classes. So a uniform sample
of the past is kept, and is replayed beside any batch that uses the atoms in a new way.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from scipy import sparse

from skunsup._core.blocks import as_block, as_dense, as_table
from skunsup._core.rows import LocalRows
from skunsup._core.threads import add
from skunsup._dictionary.batches import Batches
from skunsup._dictionary.coder import Coder
from skunsup._dictionary.descent import batch_statistics, descend
from skunsup._dictionary.online import Settings
from skunsup._dictionary.relocation import best_moves, coded, relocated

_BATCH_SIZE = 256
_KEPT_PER_ATOM, _MIN_KEPT = 16, 256
_MEMORY = 0.1  # The share of an atom's past use that resists a step.
_PRIOR = 2.0  # Each atom also resists as if it had served this many rows alone.
_DRIFT = 0.25  # The share of use that must shift between atoms for the past to be replayed.
_REPLAYED = 2  # Old rows for each new one.
_RECOVERED = 0.7  # The share of a move's loss that the other atoms soon make up.


class Past(NamedTuple):
    usage: NDArray  # Each atom's sum of squared codes.
    n_steps: int = 0
    n_rows: int = 0  # Of the stream, of which `kept` is a sample.
    kept: Any = None  # An array, or the three arrays of a CSR matrix.


def learn_from_chunk(
    batches: Batches, atoms: NDArray, past: Past, settings: Settings
) -> tuple[NDArray, Past]:
    """One pass over the new rows."""
    usage, n_steps, n_rows, _ = past
    rng, capacity = settings.rng, max(_KEPT_PER_ATOM * len(atoms), _MIN_KEPT)
    old = _unpacked(past.kept, atoms.shape[1])
    kept = _refreshed(old, n_rows, batches, capacity, rng)
    n_batches = max(1, batches.n_rows // (settings.batch_size or _BATCH_SIZE))
    for size in np.diff(np.arange(n_batches + 1) * batches.n_rows // n_batches).tolist():
        coder = Coder(atoms, settings.problem)
        sums = batch_statistics(batches.draw(size), coder)
        used = sums.code_gram.diagonal()
        n_old = min(_REPLAYED * size, size * past.n_rows // batches.n_rows, capacity)
        if n_old and abs(_shares(used) - _shares(usage)).sum() / 2 > _DRIFT:
            replayed = LocalRows(old), rng.permutation(old.shape[0])[:n_old]
            sums = add(sums, batch_statistics([replayed], coder))
        inertia = _MEMORY * usage + _PRIOR * used.sum() / size
        atoms, usage = descend(atoms, sums, inertia, settings.positive_dict), usage + used
        if (n_rows + size) // capacity > n_rows // capacity:
            atoms, usage = _relocate(batches, kept, atoms, usage, settings)
        n_rows += size
        settings.advance(size)
    return atoms, Past(usage, n_steps + n_batches, n_rows, _packed(kept))


def _relocate(
    batches: Batches, kept: Any, atoms: NDArray, usage: NDArray, settings: Settings
) -> tuple[NDArray, NDArray]:
    coder = Coder(atoms, settings.problem)
    source = judge = coded(as_block(kept), coder)
    if batches.n_rows >= _BATCH_SIZE // 2:
        source = coded(batches.sample(kept.shape[0]), coder)
    now = (judge.codes**2).sum(axis=0)
    needed = np.maximum(now, _shares(usage) * now.sum())  # The rows of a `fit` are not kept.
    *moves, _ = best_moves(atoms, (1 - _RECOVERED) * needed, source, judge, settings.positive_dict)
    moved = np.isin(np.arange(len(atoms)), [move.atom for move in moves])
    return relocated(atoms, moves), np.where(moved, 0, usage)


def _shares(usage: NDArray) -> NDArray:
    return usage / (usage.sum() or 1)


def _refreshed(old: Any, n_old: int, batches: Batches, capacity: int, rng: Generator) -> Any:
    """A uniform sample of all the rows so far, from one of the earlier rows."""
    n_all = n_old + batches.n_rows
    size = min(capacity, n_all)
    n_new = int(np.sum(rng.choice(n_all, size, replace=False) >= n_old))
    if n_new == 0:
        return old
    new = batches.sample(n_new)
    if old is None:
        return as_table(new).copy()
    stay = old[rng.permutation(old.shape[0])[: size - n_new]]
    if sparse.issparse(old):
        return sparse.vstack([stay, sparse.csr_array(as_table(new))], format="csr")
    return np.vstack([stay, as_dense(new)])


def _packed(table: Any) -> Any:
    return (table.data, table.indices, table.indptr) if sparse.issparse(table) else table


def _unpacked(kept: Any, n_features: int) -> Any:
    if isinstance(kept, tuple):
        return sparse.csr_array(kept, shape=(len(kept[2]) - 1, n_features))
    return kept
