"""All that PCA needs of a stream of rows, in at most about 2 * n_features ** 2 numbers."""

from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.linalg import lapack

from skunsup._core.data.blocks import as_table
from skunsup._core.data.memory import check_room
from skunsup._core.data.moments import Moments
from skunsup._core.data.rows import LocalRows, Rows
from skunsup._pca.columns import Columns, describe
from skunsup._pca.driver import Axes, principal_axes
from skunsup._pca.rounding import EPS, full_precision, resolved
from skunsup._pca.scatter import column_moments, n_stored, scatter

Part: TypeAlias = NDArray | sparse.csr_array

_SPARE_ROWS = 500  # So many more are cheaper to carry along than to compress.
_REMEDY = "Call fit on a memory map or a Dask array, which keeps only the components."


class Summary(NamedTuple):
    """A root of a table is any matrix R for which R.T @ R is the table's Gram matrix.

    The table is centred first, if its columns say so.
    """

    columns: Columns
    parts: tuple[Part, ...]  # Stacked, they are a root of all but the `latest` rows.
    dropped_squares: float = 0.0  # What the root leaves out of `columns.total_squares`.
    latest: tuple[sparse.csr_array, ...] = ()  # Sparse batches, which centring would make dense.

    def rows(self, at_least: int) -> tuple[LocalRows, bool]:
        """A table that stands for all the rows, and whether it is yet to be centred."""
        if self.latest and not self.parts and self.columns.n_rows >= at_least:
            return _stacked(self.latest), True
        parts = _whole_root(self)
        n_short = max(at_least - sum(part.shape[0] for part in parts), 0)
        return _stacked((*parts, np.zeros((n_short, len(self.columns.mean))))), False


def root_of(axes: Axes) -> NDArray:
    return axes.singular_values[:, None] * axes.components * axes.columns.scale


def absorb(summary: Summary | None, rows: Rows, scale: bool, centre: bool) -> Summary:
    """The summary of the rows that `summary` stands for, if any, and these."""
    (n_rows, n_features), eps = rows.shape, float(np.finfo(rows.dtype).eps)
    summary = summary or Summary(describe(Moments(*np.zeros((3, n_features))), 0, eps, False), ())
    before, parts, latest = summary.columns, summary.parts, summary.latest
    capacity, n_numbers = n_features * (2 * n_features + _SPARE_ROWS), n_stored(rows) + n_rows
    check_room(24 * min(_n_numbers(parts + latest) + n_numbers, capacity), "partial_fit", _REMEDY)

    if not centre:
        moments = column_moments(rows, centre=True)
        new = _compress(rows, centre)[1] if n_numbers > capacity else _in_memory(rows)
        parts = _appended(parts, new) if all(map(sparse.issparse, (*parts, new))) else (*parts, new)
    elif rows.is_sparse and n_numbers <= capacity:
        moments, latest = column_moments(rows, centre=True), _appended(latest, _in_memory(rows))
    else:
        moments, root = _compress(rows, centre=True) if n_numbers > capacity else _centred(rows)
        between = _between(moments.mean - before.mean, before.n_rows, n_rows)
        new = np.concatenate([root, between]) if n_rows > 1 else between
        parts, latest = (*_whole_root(summary), new), ()
    columns = describe(
        before.moments + moments, before.n_rows + n_rows, max(eps, before.eps), scale, centre
    )
    summary = Summary(columns, parts, summary.dropped_squares, latest)
    if _n_numbers(parts + latest) <= capacity:
        return summary
    root = _compress(_stacked(_whole_root(summary, compress=True)), centre=False)[1]
    return summary._replace(parts=(root,), latest=())


def _n_numbers(parts: tuple[Part, ...]) -> int:
    return sum(part.size + sparse.issparse(part) * part.shape[0] for part in parts)


def _in_memory(rows: Rows) -> Part:
    """A copy in float64."""
    return as_table(rows.take(np.arange(rows.shape[0])).whole()).astype(np.float64)


def _stacked(parts: tuple[Part, ...]) -> LocalRows:
    if not any(map(sparse.issparse, parts)):
        return LocalRows(np.concatenate(parts))
    table = sparse.vstack([sparse.csr_array(part) for part in parts], "csr")
    table.sort_indices()
    return LocalRows(table)


def _appended(batches: tuple[Part, ...], new: Part) -> tuple[Part, ...]:
    """Batches of like size are joined, so that there are never many."""
    while batches and batches[-1].shape[0] <= 2 * new.shape[0]:
        batches, new = batches[:-1], sparse.vstack([batches[-1], new], "csr")
    return *batches, new


def _between(gap: NDArray, n_first: float, n_second: float) -> NDArray:
    """The row that, with the roots of two groups whose means are `gap` apart, is a root of both."""
    return gap[None] * (n_first * n_second / (n_first + n_second)) ** 0.5


def _whole_root(summary: Summary, compress: bool = False) -> tuple[Part, ...]:
    """The parts of a root of all the rows."""
    if not summary.latest:
        return summary.parts
    rows, n_all = _stacked(summary.latest), summary.columns.n_rows
    root = _compress(rows, centre=True)[1] if compress else _sparse_root(rows.table)
    n_earlier = n_all - rows.shape[0]
    if not n_earlier:
        return (root,)
    gap = (column_moments(rows, centre=True).mean - summary.columns.mean) * n_all / n_earlier
    return *summary.parts, root, _between(gap, n_earlier, rows.shape[0])


def _sparse_root(means: sparse.csr_array) -> sparse.csr_array:
    """Join the rows in pairs, then pairs of pairs, and so on. Each join gives a row of `_between`.

    These are Haar's wavelets, with at most log2(n_rows) times as many entries as the rows.
    """
    counts, levels = np.ones(means.shape[0]), [means[:0]]
    while half := len(counts) // 2:
        first, second, gaps = counts[:half], counts[half : 2 * half], means[half : 2 * half]
        gaps, share = gaps - means[:half], second / (first + second)
        levels.append(sparse.diags_array(np.sqrt(first * share)) @ gaps)
        joined = means[:half] + sparse.diags_array(share) @ gaps
        means = sparse.vstack([joined, means[2 * half :]], "csr")
        counts = np.append(first + second, counts[2 * half :])
    return sparse.vstack(levels, "csr")


def _centred(rows: Rows) -> tuple[Moments, NDArray]:
    """The moments of dense rows, and their simplest root."""
    batch = _in_memory(rows)
    root = batch - batch[0]
    shift = root.sum(axis=0) / len(batch)
    root -= shift
    squares = np.einsum("ij,ij->j", root, root)
    return Moments(np.full(len(shift), float(len(batch))), batch[0] + shift, squares), root


def _compress(rows: Rows, centre: bool) -> tuple[Moments, NDArray]:
    """A square root of the Gram matrix: Cholesky's if that is accurate, or else from the axes."""
    moments, gram = scatter(rows, centre, np.float64)
    varies = np.flatnonzero(moments.squares)
    root = np.zeros((len(varies), rows.shape[1]))
    if not len(varies):
        return moments, root
    factor, is_singular = lapack.dpotrf(gram.upper[varies][:, varies])
    if not is_singular:
        inverse = lapack.dtrtri(factor)[0] * np.sqrt(gram.sizes[varies, None])
        error = EPS * np.einsum("ij,ij->i", inverse, inverse).max()
        if resolved(1.0, error, full_precision(float(np.finfo(rows.dtype).eps))):
            root[:, varies] = factor
            return moments, root
    axes = principal_axes(rows, None, centre=centre, rng=0, scale=True, solver="gram")
    return moments, root_of(axes)
