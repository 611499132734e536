"""From distances to the probabilities that t-SNE preserves (van der Maaten and Hinton, 2008)."""

import math

import numpy as np
from numpy.typing import DTypeLike, NDArray
from scipy import sparse

from skunsup._core.parallel.kernels import n_threads_for, parallel_kernel
from skunsup._core.parallel.per_thread import empty_per_thread, slot_of
from skunsup._core.parallel.planner import PYTHON_CALL, SCALAR, plan
from skunsup._core.parallel.threads import parallel_ranges
from skunsup._core.simd import vectors as v
from skunsup._core.simd.elementary import exp
from skunsup._core.simd.jit import inline

_ENTROPY_TOLERANCE = 1e-5
_MAX_STEPS = 50
_NEGLIGIBLE = 1e-12  # Smaller affinities would end as slow subnormal numbers.


def neighbours_for(perplexity: float) -> int:
    """Beyond three times the perplexity, a Gaussian has next to no mass left."""
    return int(3 * perplexity + 1)


def conditional_affinities(distances: NDArray, perplexity: float) -> NDArray:
    """p_j|i ~ exp(-beta_i * d_ij**2) in float32, for rows of ascending distances.

    Each beta_i gives the entropy log(perplexity), or comes as near as ties and the number of
    neighbours allow. Infinite distances get nothing.
    """
    out = np.empty(distances.shape, np.float32)
    tasks = plan(len(out), 4 * SCALAR * (out.shape[1] + 32))
    energies = empty_per_thread((n_threads_for(tasks), out.shape[1] + 32), np.float32)
    _calibrate(tasks, distances, float(perplexity), energies, out)
    return out


@parallel_kernel
def _calibrate(
    start: int,
    stop: int,
    thread: int,
    distances: NDArray,
    perplexity: float,
    scratch: NDArray,
    out: NDArray,
) -> None:
    """Newton's method on log(beta), kept inside a bracket."""
    energies = slot_of(scratch, thread)
    for i in range(start, stop):
        k = _write_energies(distances[i], int(perplexity), energies)
        log_beta, low, high, mass = 0.7, -40.0, 40.0, 1.0
        for _ in range(_MAX_STEPS):
            sums = firsts = seconds = v.splat(out, 0.0)
            for j in range(0, k, v.lanes(out)):
                x = v.minimum(v.load_first(energies, j, k - j) * math.exp(log_beta), 50.0)
                weights = v.where(v.iota(x) < k - j, exp(-x), 0.0)
                v.store_first(out, (i, j), k - j, weights)
                sums += weights
                firsts += weights * x
                seconds += weights * x * x
            mass = max(v.total(sums), 1.0)  # The nearest, if there is any, weighs 1.
            mean = v.total(firsts) / mass
            excess = math.log(mass) + mean - math.log(perplexity)  # Of the entropy.
            slope = mean * mean - v.total(seconds) / mass
            low, high = (log_beta, high) if excess > 0 else (low, log_beta)
            if min(abs(excess), high - low) <= _ENTROPY_TOLERANCE:
                break
            newton = log_beta + excess / max(-slope, abs(excess) / 4)
            log_beta = newton if low < newton < high else (low + high) / 2
        for j in range(out.shape[1]):
            p = out[i, j] / mass
            out[i, j] = p if j < k and p > _NEGLIGIBLE else 0.0


@inline
def _write_energies(distances: NDArray, rank: int, energies: NDArray) -> int:
    """d_j**2 - d_0**2, in units of its value at this rank. Return how many distances are finite."""
    k = len(distances)
    while k and distances[k - 1] == np.inf:
        k -= 1
    rank = min(rank, k - 1)
    while rank < k - 1 and distances[rank] == distances[0]:
        rank += 1
    for j in range(k):
        d, nearest, typical = distances[j], distances[0], distances[rank]
        energy = (d - nearest) / (typical - nearest) * ((d + nearest) / (typical + nearest))
        energies[j] = min(energy, 1e18) if d > nearest else 0.0
    return k


def joint_affinities(indices: NDArray, conditional: NDArray) -> sparse.csr_array:
    """p_ij = (p_j|i + p_i|j) / 2n, which sums to 1 unless no row has a neighbour.

    Row i holds its own neighbours, and then the other rows that have it as one, in their order.
    """
    n, k = indices.shape
    tasks = plan(n, 12 * SCALAR * k, overhead=2 * SCALAR * n)
    joint, counts = np.empty_like(conditional), np.zeros((1 + tasks.n_tasks, n), np.int32)
    _add_mirrored(tasks, tasks.size, indices, conditional, joint, counts)
    for task in range(tasks.n_tasks):
        counts[task + 1] += counts[task]
    indptr = np.r_[0, counts[-1].cumsum(dtype=np.int64)]
    columns, values = _paged_in(int(indptr[-1]), np.int32), _paged_in(int(indptr[-1]), np.float32)
    scale = 0.5 / max(int(np.count_nonzero(conditional[:, 0])), 1)
    _write_rows(tasks, tasks.size, indices, joint, scale, counts, indptr, columns, values)
    indptr = indptr.astype(sparse.get_index_dtype(maxval=indptr[-1]))
    return sparse.csr_array((values, columns, indptr), shape=(n, n))


def _paged_in(n: int, dtype: DTypeLike) -> NDArray:
    """For scattered writes, in which the first task would have to fault in every page."""
    out = np.empty(n, dtype)
    parallel_ranges(lambda a, b: out[a:b].fill(0), n, plan(n, SCALAR, overhead=PYTHON_CALL).size)
    return out


@parallel_kernel
def _add_mirrored(
    start: int,
    stop: int,
    thread: int,
    size: int,
    indices: NDArray,
    conditional: NDArray,
    joint: NDArray,
    counts: NDArray,
) -> None:
    """`joint` gets p_j|i + p_i|j, and a minus sign where row j does not list i.

    `counts[0]` gets each row's own entries, and `counts[1 + task]` those that this task adds to it.
    """
    k, added = indices.shape[1], counts[1 + start // size]
    for i in range(start, stop):
        for slot in range(k):
            j, p, ranks = np.uint32(indices[i, slot]), conditional[i, slot], v.splat(indices, k)
            for t in range(0, k, v.lanes(ranks)):
                v.prefetch(indices, (indices[i, min(slot + 4, k - 1)], t))
                is_i = v.load_first(indices, (j, t), k - t) == i
                ranks = v.where(is_i & (ranks == k), v.iota(ranks) + t, ranks)
            rank = v.smallest(ranks)  # Of i in row j, or k.
            q = conditional[j, np.uint32(min(rank, k - 1))] * np.float32(rank < k)
            joint[i, slot] = 0 if p == 0 else p + q if q else -p
            counts[0, i] += p > 0
            added[j] += (p > 0) & (q == 0)


@parallel_kernel
def _write_rows(
    start: int,
    stop: int,
    thread: int,
    size: int,
    indices: NDArray,
    joint: NDArray,
    scale: float,
    offsets: NDArray,
    indptr: NDArray,
    columns: NDArray,
    values: NDArray,
) -> None:
    """`offsets[task, j]` is where in row j this task's entries go."""
    next_free = offsets[start // size]
    for i in range(start, stop):
        position = np.uint64(indptr[i])
        for slot in range(indices.shape[1]):
            j, p = np.uint32(indices[i, slot]), joint[i, slot]
            if p:
                columns[position], values[position] = j, abs(p) * scale
                position += np.uint64(1)
            if p < 0:
                mirror = np.uint64(indptr[j] + next_free[j])
                columns[mirror], values[mirror], next_free[j] = i, -p * scale, next_free[j] + 1
