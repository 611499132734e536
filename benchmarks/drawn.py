"""Cases that nobody has tuned to: sizes, K, container and contents, drawn from a seed."""

from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from .calls import FORMS, Case, built, queries_of
from .subjects import SUBJECTS, Model, synthetic, synthetic_text


class Limits(NamedTuple):
    """So that scikit-learn takes seconds at most."""

    n_rows: int
    n_entries: float
    k: int
    options: list[dict]


LIMITS = {
    "pca": Limits(500_000, 2e7, 300, [{}, {}, {"whiten": True}]),
    "kmeans": Limits(500_000, 3e6, 200, [{}, {}, {}, {"n_init": 3}]),
    "linkage": Limits(
        6_000,
        3e6,
        50,
        [{"linkage": "ward"}] * 3
        + [
            {"linkage": linkage, "metric": metric}
            for linkage in ("single", "average", "complete")
            for metric in ("euclidean", "cosine", "manhattan")
        ],
    ),
    "density": Limits(10_000, 3e5, 50, [{}]),
    "mixture": Limits(100_000, 2e5, 20, [{}, {}, {"covariance_type": "diag"}]),
    "nmf": Limits(500_000, 8e5, 50, [{}, {}, {"beta_loss": "kullback-leibler"}]),
    "dictionary": Limits(1_000, 1e5, 50, [{}]),
    "ica": Limits(500_000, 1.5e6, 40, [{}, {}, {"algorithm": "deflation"}]),
    "tsne": Limits(1_200, 3e5, 3, [{}]),
}
WORDS_IN_A_ROW = 60


class Draw(NamedTuple):
    n_rows: int
    n_columns: int
    k: int
    form: str
    contents: str
    option: int


def draw(name: str, seed: int) -> Draw:
    """Sizes are uniform in their logarithms."""
    rng, limits = np.random.default_rng([seed, *name.encode()]), LIMITS[name]
    forms = ["float64", "float32", "frame"] + ["text"] * (name in ("pca", "kmeans", "nmf"))
    form = rng.choice(forms)
    contents = "sources" if name == "ica" else rng.choice(["sources", "blobs", "noise"])
    while True:
        logs = rng.uniform(np.log([150, 2, 2]), np.log([limits.n_rows, 5_000, limits.k]))
        n_rows, n_columns, k = np.exp(logs).astype(int).tolist()
        stored = WORDS_IN_A_ROW if form == "text" else n_columns
        fits = k < n_rows / 3 and (k < n_columns or hasattr(SUBJECTS[name].ours(), "fit_predict"))
        if fits and n_rows * stored <= limits.n_entries and stored <= n_columns:
            option = int(rng.integers(len(limits.options)))
            return Draw(n_rows, n_columns, k, form, "words" if form == "text" else contents, option)


@lru_cache(maxsize=1)
def drawn_table(drawn: Draw) -> Any:
    rng, shape = np.random.default_rng(0), (drawn.n_rows, drawn.n_columns)
    if drawn.contents == "words":
        return synthetic_text(*shape, WORDS_IN_A_ROW)
    if drawn.contents == "sources":
        X = synthetic(*shape, n_sources=min(40, drawn.n_columns))
    elif drawn.contents == "blobs":
        centres = rng.uniform(0, 8, (15, drawn.n_columns))
        X = np.abs(rng.choice(centres, drawn.n_rows) + rng.normal(size=shape))
    else:
        X = rng.random(shape)
    return FORMS[drawn.form](X)


@lru_cache(maxsize=1)
def drawn_model(name: str, drawn: Draw, model: Model) -> Any:
    subject, options = SUBJECTS[name], LIMITS[name].options[drawn.option]
    return built(subject, model, {subject.size: drawn.k} | options)


def drawn_call(name: str, drawn: Draw, method: str, model: Model) -> Callable:
    X, estimator = drawn_table(drawn), drawn_model(name, drawn, model)
    if method != "fit" and not hasattr(estimator, "n_features_in_"):
        estimator.fit(X)
    if method == "inverse_transform":
        X = estimator.transform(X)
    return partial(getattr(estimator, method), X)


def drawn_cases(name: str, seeds: range) -> Iterator[Case]:
    subject = SUBJECTS[name]
    for seed in seeds:
        drawn = draw(name, seed)
        options = LIMITS[name].options[drawn.option].values()
        label = "#{} {}x{} K={} {} {}".format(seed, *drawn) + "".join(f" {o}" for o in options)
        for method in "fit", *queries_of(subject, drawn.form):
            prepare = partial(drawn_call, name, drawn, method)
            yield Case(f"{name} {method} {label}", prepare, subject.ours, subject.peer)
