"""k-means on a stream of batches."""

from itertools import takewhile

import numpy as np
from numpy.typing import NDArray

from skunsup._kmeans.batches import Batch, Means, blend
from skunsup._kmeans.bisection import bisect
from skunsup._kmeans.empty_clusters import relocate_empty_clusters
from skunsup._kmeans.exchange import Exchange, Splits, carry_out, cheapest_merges, exchanges
from skunsup._kmeans.partition import Partition, public_labels
from skunsup._kmeans.result import Clustering, in_metric
from skunsup._kmeans.weighted_rows import WeightedRows

_STARVED = 0.1  # Of the mean cluster's mass.
_ROWS_IN_A_PART = 4  # Fewer in a batch may be chance.
_BEYOND_CHANCE = 4  # Times the gain that a batch like the earlier ones shows.


def online_step(
    data: WeightedRows, old: Means, sizes: NDArray, *, own_start: bool, refine: bool
) -> Clustering:
    """Move each centre to the mean of all the rows that it has ever won (Sculley 2010).

    After our `own_start`, a centre that has never won a row moves to a far one. With `refine`,
    centres move to where they are needed more, so that the order of the rows matters little.
    """
    batch, past = Batch(data, old), sizes / data.weight_unit
    mass = past + batch.mass
    shares = np.divide(past, mass, out=np.ones(len(mass)), where=mass > 0)
    if own_start and not mass.all():
        others = _means_after_relocation(data, old.centres, mass == 0)
        new, steps = blend(data, old, shares * (mass > 0), others)
    else:
        new, steps = batch.blend(old, shares)
    if refine and mass.all() and not _serve_late_groups(batch, old, new, past, mass, steps):
        _reuse_a_starved_centre(batch, new, mass)

    batch, sizes = Batch(data, new), mass * data.weight_unit
    sizes[0] += data.zero_rows_weight
    labels = public_labels(data, batch.assignments, np.arange(len(mass)))
    inertia = in_metric(float(batch.inertias.sum()), data)
    return Clustering(new.centres, new.residuals, labels, sizes, inertia, 1, True)


def _means_after_relocation(data: WeightedRows, centres: NDArray, is_unused: NDArray) -> NDArray:
    partition = Partition(data, centres)
    relocate_empty_clusters(partition, np.flatnonzero(is_unused[partition.centres.numbers]))
    return partition.means[partition.centres.numbers.argsort()]


def _serve_late_groups(
    batch: Batch, old: Means, new: Means, past: NDArray, mass: NDArray, steps: NDArray
) -> bool:
    """Give rows that are unlike their cluster's past a centre, if a merge elsewhere costs half as
    much. Return whether any got one.

    By chance alone, to split a cluster by time gains about one row's squared distance.
    """
    # step = (batch's mean - old mean) * batch's mass / mass
    between = steps * mass * (mass / np.where(batch.mass > 0, batch.mass, np.inf))
    gains, n_free = between * (past / mass), batch.data.n_copies - np.count_nonzero(batch.mass)
    chance = (batch.inertias.sum() - between.sum()) / max(n_free, 1)
    if gains.max() <= _BEYOND_CHANCE * chance:
        return False
    means = new.exact()
    offers = exchanges(gains, cheapest_merges(means, mass))
    if not (accepted := sorted(takewhile(lambda offer: offer.gain > 2 * offer.cost, offers))):
        return False
    chosen = np.isin(np.arange(len(mass)), [exchange.split for exchange in accepted])
    by_time = Splits(old.exact(chosen) - batch.means(chosen), np.c_[past, batch.mass][chosen].T)
    for place, exchange in enumerate(accepted):
        carry_out(exchange, by_time, place, means, mass)
    new.replace(batch.data, np.arange(len(mass)), means)
    return True


def _reuse_a_starved_centre(batch: Batch, new: Means, mass: NDArray) -> None:
    """An early outlier was worth a centre in its own batch, and left two groups to share one.

    Splitting those gains more as the stream goes on, while giving up the outlier costs the same.
    """
    starved = np.flatnonzero((batch.n_rows == 0) & (mass < _STARVED * mass.mean()))
    # Take each cluster's past rows to be like those of this batch.
    growth = mass / np.where(batch.n_rows >= 2 * _ROWS_IN_A_PART, batch.mass, np.inf)
    inertias = batch.inertias * growth
    if len(mass) < 3 or not len(starved) or not inertias.any():
        return
    chosen, rng = inertias >= inertias.max() / 2, np.random.default_rng(0)
    parts = bisect(batch.data, batch.assignments, chosen, *batch.sums(chosen), rng)
    n_rows = parts.masses.min(axis=0) / batch.mass[chosen] * batch.n_rows[chosen]
    splits = parts._replace(masses=parts.masses * growth[chosen] * (n_rows >= _ROWS_IN_A_PART))
    place, gain = int(splits.gain.argmax()), splits.gain.max()
    split = np.flatnonzero(chosen)[place]
    offsets = new.exact(starved) - new.exact(split)
    costs = np.einsum("ij,ij->i", offsets, offsets) / (1 / mass[starved] + 1 / mass[split])
    if gain > costs.min():
        pair = np.array([split, starved[costs.argmin()]])
        means, masses = new.exact(pair), mass[pair]
        carry_out(Exchange(0, 1, 0, gain, costs.min()), splits, place, means, masses)
        mass[pair] = masses
        new.replace(batch.data, pair, means)
