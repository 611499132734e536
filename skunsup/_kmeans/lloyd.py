"""Lloyd's (1982) algorithm: each centre to its rows' mean, each row to its nearest centre."""

from skunsup._core.base.progress import Advance, silent
from skunsup._kmeans.acceleration import choose_momentum
from skunsup._kmeans.convergence import Convergence, Run, Stopping
from skunsup._kmeans.empty_clusters import relocate_empty_clusters
from skunsup._kmeans.partition import Partition


def lloyd(
    partition: Partition, stopping: Stopping, advance: Advance = silent, *, accelerate: bool = False
) -> Run:
    """Iterate in place. Unless it may `accelerate`, the steps are the textbook's."""
    convergence = Convergence(partition, stopping)
    for n_iter in range(1, stopping.max_iter + 1):
        relocated = relocate_empty_clusters(partition)
        momentum = choose_momentum(partition, convergence, n_iter) if accelerate else 0.0

        centre_shift = partition.move_to_means(momentum)
        n_changed = partition.assign()

        advance()
        if convergence.is_reached(centre_shift, n_changed, is_plain=not (momentum or relocated)):
            return Run(convergence.inertias, n_iter, converged=True)
    return convergence.at_max_iter()
