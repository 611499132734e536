"""From a fit to the estimator's attributes."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from skunsup._pca.fitting import Fit
from skunsup._pca.loadings import score_squares
from skunsup._pca.model import wide_enough
from skunsup._pca.spectrum import Spectrum
from skunsup._pca.varimax import varimax_rotation


class Results(NamedTuple):
    """The attributes that depend on the components."""

    components_: NDArray
    singular_values_: NDArray
    explained_variance_: NDArray
    explained_variance_ratio_: NDArray
    noise_variance_: float
    n_components_: int
    rank_: int
    n_iter_: int
    rotation_matrix_: NDArray | None
    spectrum: Spectrum | None

    def attributes(self) -> dict[str, object]:
        return dict(zip(ATTRIBUTES, self, strict=True))


ATTRIBUTES = tuple(name if name.endswith("_") else f"_{name}" for name in Results._fields)


def results_of(fit: Fit, dtype: np.dtype, rotation: str | None, max_iter: int) -> Results:
    axes, columns = fit.axes, fit.axes.columns
    n_components, n_features = axes.components.shape
    squares, freedom = score_squares(*fit), columns.freedom
    total = columns.total_squares if columns.is_centred else columns.spreads @ columns.spreads
    n_dropped = n_features - n_components
    wide = wide_enough(axes.singular_values[: axes.rank] ** 2 / freedom, dtype)
    return Results(
        components_=np.ascontiguousarray(axes.components, dtype),
        singular_values_=axes.singular_values.astype(wide),
        explained_variance_=(squares / freedom).astype(wide),
        explained_variance_ratio_=(squares / (total or np.inf)).astype(dtype),
        noise_variance_=fit.dropped_squares / (freedom * n_dropped) if n_dropped else 0.0,
        n_components_=n_components,
        rank_=axes.rank,
        n_iter_=axes.n_iter,
        rotation_matrix_=varimax_rotation(axes, max_iter) if rotation else None,
        spectrum=axes.spectrum,
    )
