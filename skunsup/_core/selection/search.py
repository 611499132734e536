"""Rate candidate partitions of one table, and say which is best."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from skunsup._core.selection.index import Index
from skunsup._core.selection.result import Selection

# Every size up to 12, and then steps of a fifth.
LADDER = [*range(2, 12), *np.round(12 * 1.2 ** np.arange(26)).astype(int).tolist()]
_ALWAYS_TRIED = 128  # Larger sizes are tried for as long as the score rises.
_ROWS_PER_CLUSTER = 4  # At the least, on average.
_N_RIVALS, _N_REWEIGHTINGS = 10, 6


class Search:
    """Labels are those of the index's sample. Of candidates that tie, the first is the best.

    A score is the index, less `charge` times the logarithm of the number of clusters.
    """

    def __init__(self, index: Index, charge: float = 0) -> None:
        self.index, self._charge = index, charge
        self._candidates: list[tuple[dict[str, Any], bytes]] = []
        self._scores: dict[bytes, float] = {}  # Linkages agree on many partitions.

    def rate(self, labels: NDArray, **params: Any) -> float:
        _, first, codes = np.unique(labels, return_index=True, return_inverse=True)
        partition = first.argsort().argsort().astype(np.int16)[codes].tobytes()
        if partition not in self._scores:
            score = self.index.score(_labels(partition))
            self._scores[partition] = score - self._charge * np.log(len(first))
        self._candidates.append((params, partition))
        return self._scores[partition]

    def rate_one_cluster(self, **params: Any) -> None:
        self.rate(np.zeros(self.index.n_rows, np.intp), n_clusters=1, **params)

    def rate_sizes(
        self, partition: Callable[[int], NDArray | None], most: int, **params: Any
    ) -> None:
        """Sizes from 2 to `most` in ever larger steps, and then bisect around the best.

        `partition` gives None for a size that has no candidate.
        """
        n_distinct, start = len(np.unique(self.index.sample.indices)), len(self._candidates)
        most = min(most, n_distinct, self.index.n_rows // _ROWS_PER_CLUSTER)
        scores: dict[int, float] = {}

        def try_size(size: int) -> None:
            if size not in scores and size > 1:
                labels, scores[size] = partition(size), -np.inf
                if labels is not None:
                    scores[size] = self.rate(labels, n_clusters=size, **params)

        for size in LADDER:
            if size > _ALWAYS_TRIED and max(scores.values()) > scores[max(scores)]:
                break
            try_size(min(size, most))
            if size >= most:
                break
        while scores:
            best, n_tried = max(sorted(scores), key=scores.__getitem__), len(scores)
            below = max((size for size in scores if size < best), default=best)
            above = min((size for size in scores if size > best), default=best)
            try_size((below + best) // 2)
            try_size((best + above) // 2)
            if len(scores) == n_tried:
                break
        added = self._candidates[start:]
        self._candidates[start:] = sorted(added, key=lambda candidate: candidate[0]["n_clusters"])

    def selection(self) -> Selection:
        params, partitions = map(list, zip(*self._candidates, strict=True))
        scores = np.array([self._scores[partition] for partition in partitions])
        best = int(scores.argmax())
        close = self._close_to(partitions[best])
        return Selection(params, scores, best, np.flatnonzero([p in close for p in partitions]))

    def _close_to(self, best: bytes) -> set[bytes]:
        """The runners-up that trail by under two standard errors, from a weighted bootstrap."""
        leaders = sorted(self._scores, key=self._scores.__getitem__, reverse=True)
        rivals, close = [p for p in leaders[:_N_RIVALS] if p != best], {best}
        if not rivals or not (_labels(best).any() or self.index.has_groups):
            return close
        draws = np.random.default_rng(0).gamma(2, 0.5, (_N_REWEIGHTINGS, self.index.n_rows))
        weightings = [self.index.reweighted(factors) for factors in draws]
        of_best = self.index.scores(_labels(best), weightings)
        for rank, rival in enumerate(rivals, 1):
            lag, *others = of_best - self.index.scores(_labels(rival), weightings)
            if lag <= 2 * np.std(others, ddof=1):
                close.add(rival)
            elif rank > len(close):  # Two are ruled out, and the rest trail by more.
                break
        return close


def _labels(partition: bytes) -> NDArray:
    return np.frombuffer(partition, np.int16).astype(np.intp)
