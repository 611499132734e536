"""The training rows, in groups of equal ones."""

from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from skunsup._core.data.blocks import Table
from skunsup._core.data.memory import check_room
from skunsup._core.data.rows import LocalRows
from skunsup._core.metrics.pairwise import Metric
from skunsup._core.metrics.precomputed import check_distance_matrix
from skunsup._core.neighbors.equal_rows import group_coincident, group_equal, row_keys
from skunsup._tsne.graphs import check_graph


class Training(NamedTuple):
    """What is kept of the training rows. Those that are equal form a group."""

    distinct: NDArray  # The first row of each group.
    groups: NDArray  # The group of each row.
    keys: NDArray  # The rows' hashes, sorted.
    key_groups: NDArray  # The group of each key.
    table: Table  # The distinct rows, or None for precomputed distances.

    def to_state(self) -> dict[str, Any]:
        """As arrays and builtins."""
        X = self.table
        parts = ((X.data, X.indices, X.indptr), X.shape) if sparse.issparse(X) else X
        return self._replace(table=parts)._asdict()

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        X = state["table"]
        return cls(**state)._replace(table=sparse.csr_array(*X) if isinstance(X, tuple) else X)


def group_rows(rows: LocalRows, metric: Metric) -> Training:
    precomputed = metric.name == "precomputed"
    if precomputed:
        (check_graph if rows.is_sparse else check_distance_matrix)(rows.table)
    keys = row_keys(rows, precomputed)
    distinct, groups = group_coincident(rows, keys) if precomputed else group_equal(keys)
    table, order = None, keys.argsort()
    if not precomputed:
        job = f"t-SNE's two copies of X, of shape {rows.shape},"
        check_room(
            2 * rows.n_entries * rows.dtype.itemsize, job, "Reduce it with DeflationPCA first."
        )
        table = rows.table[distinct].astype(rows.dtype, copy=False)
    return Training(distinct, groups, keys[order], groups[order], table)


def find_groups(rows: LocalRows, training: Training) -> NDArray:
    """For each row the group that it equals, or else -1."""
    keys = row_keys(rows, zeros_count=training.table is None)
    positions = training.keys.searchsorted(keys).clip(max=len(training.keys) - 1)
    return np.where(training.keys[positions] == keys, training.key_groups[positions], -1)
