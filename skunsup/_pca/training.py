"""A whole fit: complete or with missing values, and of a given or a chosen size."""

from numbers import Integral
from typing import Any, NamedTuple

from numpy.typing import NDArray

from skunsup._core.data.rows import Rows
from skunsup._core.selection.result import Selection
from skunsup._pca.driver import Axes
from skunsup._pca.fitting import Fit, Size, fit_rows, fit_summary
from skunsup._pca.missing import Imputer, fit_incomplete
from skunsup._pca.parallel_analysis import select_size
from skunsup._pca.spectrum import Budget
from skunsup._pca.weights import Counts, total_count

_SEARCH_TOLERANCE = 1e-3  # Enough to compare variances with their shuffled ones.


class Trained(NamedTuple):
    fit: Fit
    imputer: Imputer | None
    selection: Selection | None


def check_size(size: Size, n_rows: float, n_features: int) -> None:
    most, what = min((n_features, "features"), (int(n_rows), "samples"))
    if isinstance(size, Integral) and int(size) > most:
        raise ValueError(
            f"n_components={size} is more than the {most} {what} in X. "
            f"Set n_components to {most} or fewer."
        )
    if size == "mle" and n_rows < n_features:
        raise ValueError(
            "n_components='mle' needs at least as many samples as features, but X has "
            f"{n_rows} and {n_features}. Give a number or a share of the variance."
        )


def train(
    rows: Rows,
    counts: Counts,
    size: Size,
    start: Axes | None,
    names: NDArray | None,
    **options: Any,
) -> Trained:
    """`options` are those of `principal_axes`, and `names` are the columns'."""
    n_rows = total_count(rows, counts)
    if n_rows < 2:
        raise ValueError("sample_weight leaves 1 sample, while DeflationPCA needs at least 2.")
    check_size(size, n_rows, rows.shape[1])
    if rows.value_range.has_missing:
        return _train_incomplete(rows, counts, size, names, options)
    selection = None
    if size == "auto":
        rough: dict[str, Any] = options | {"tol": _SEARCH_TOLERANCE}
        selection = select_size(
            rows, counts, lambda k: fit_rows(rows, k, counts, **rough), min(rows.shape)
        )
        size = selection.best_index + 1
    return Trained(fit_rows(rows, size, counts, start=start, **options), None, selection)


def _train_incomplete(
    rows: Rows, counts: Counts, size: Size, names: NDArray | None, options: dict[str, Any]
) -> Trained:
    if rows.is_sparse:
        raise ValueError(
            "Input X contains NaN and is sparse. Missing values need a dense table: convert it "
            "with X.toarray(), or impute them."
        )
    if not options["centre"]:
        raise ValueError(
            "Input X contains NaN, and missing values are estimated about the columns' means. "
            "Set center=True, or impute them."
        )
    budget = Budget(options["tol"], options["max_iter"], options["rng"], options["advance"])
    count = max(size, 1) if isinstance(size, int) else None
    summary, imputer = fit_incomplete(rows, counts, count, options["scale"], budget, names)
    spectrum, selection = budget.spectrum, None
    if size == "auto":
        most = min(int(summary.columns.n_rows), rows.shape[1])
        selection = select_size(rows, counts, lambda k: fit_summary(summary, k, rng=0), most)
        size = selection.best_index + 1
    axes, dropped = fit_summary(summary, size, rng=budget.rng)
    axes = axes._replace(n_iter=max(budget.n_iter, 1), spectrum=spectrum or axes.spectrum)
    return Trained(Fit(axes, dropped), imputer, selection)
