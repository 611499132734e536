"""The cases of the sweep: each is one call, made the same way of ours and of scikit-learn's."""

from collections.abc import Callable, Iterator
from functools import cache, partial
from itertools import product
from pkgutil import resolve_name
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MaxAbsScaler

from .subjects import SUBJECTS, Model, Subject, synthetic

N_COLUMNS = 24
TRAINING_ROWS = 500  # For the models whose other calls are timed.


class Plan(NamedTuple):
    """What to try on one estimator, at row counts that take scikit-learn about a second."""

    fit_rows: int
    call_rows: int
    methods: list[str]
    options: list[dict]


CLUSTERER = ["transform", "predict", "score"]
FACTORISER = ["transform", "score", "inverse_transform"]

PLANS = {
    "pca": Plan(
        fit_rows=1_000_000,
        call_rows=1_000_000,
        methods=[*FACTORISER, "partial_fit"],
        options=[{"whiten": True}, {"n_components": 0.9}],
    ),
    "kmeans": Plan(
        fit_rows=1_000_000,
        call_rows=1_000_000,
        methods=[*CLUSTERER, "partial_fit"],
        options=[{"init": "random"}, {"n_init": 3}, {"n_clusters": 2}],
    ),
    "linkage": Plan(
        fit_rows=5_000,
        call_rows=100_000,
        methods=CLUSTERER,
        options=[
            {"linkage": "single"},
            {"linkage": "average", "metric": "cosine"},
            {"linkage": "complete", "metric": "manhattan"},
            {"linkage": "average", "metric": "chebyshev"},
        ],
    ),
    "nmf": Plan(
        fit_rows=30_000,
        call_rows=1_000_000,
        methods=[*FACTORISER, "partial_fit"],
        options=[
            {"beta_loss": "kullback-leibler"},
            {"alpha_W": 1e-3, "l1_ratio": 0.5},
            {"init": "random"},
        ],
    ),
    "dictionary": Plan(
        fit_rows=2_000,
        call_rows=2_000,
        methods=[*FACTORISER, "partial_fit"],
        options=[{"n_components": 48}, {"positive_dict": True}],
    ),
    "ica": Plan(
        fit_rows=300_000,
        call_rows=1_000_000,
        methods=FACTORISER,
        options=[{"algorithm": "deflation"}, {"fun": "exp"}, {"fun": "cube"}],
    ),
    "tsne": Plan(
        fit_rows=1_000,
        call_rows=2_000,
        methods=["transform"],
        options=[{"n_components": 3}, {"metric": "cosine"}],
    ),
}

FORMS: dict[str, Callable] = {
    "float64": np.asarray,
    "float32": np.float32,
    "frame": lambda X: pd.DataFrame(X).add_prefix("x"),
    "sparse": lambda X: sparse.csr_matrix(np.where(np.quantile(X[:100], 0.85) < X, X, 0)),
}


class Case(NamedTuple):
    label: str
    prepare: Callable[[Model], Callable]  # Does the untimed work, and returns the call to time.
    ours: Model
    peer: Model


@cache
def table(n_rows: int, form: str = "float64") -> Any:
    return synthetic(n_rows, N_COLUMNS) if form == "float64" else FORMS[form](table(n_rows))


def fit(subject: Subject, n_rows: int, form: str, options: dict, model: Model) -> Callable:
    estimator = subject.build(model, **options)
    if "beta_loss" in options and "solver" in estimator.get_params():
        estimator.set_params(solver="mu")  # scikit-learn's default solver refuses other losses.
    return partial(estimator.fit, table(n_rows, form))


@cache
def trained(subject: Subject, model: Model, method: str, form: str) -> Any:
    return getattr(subject.build(model), method)(table(TRAINING_ROWS, form))


def call(subject: Subject, method: str, n_rows: int, form: str, model: Model) -> Callable:
    if not hasattr(model(), method):
        raise NotImplementedError(method)
    estimator = trained(subject, model, method if method == "partial_fit" else "fit", form)
    X = table(n_rows, form)
    if method == "inverse_transform":
        X = np.resize(estimator.transform(table(100, form)), (n_rows, subject.k))
    return partial(getattr(estimator, method), X)


def label_free_score(estimator: Any, X: Any, y: None = None) -> float:
    """A score that costs both sides the same, for where scikit-learn's estimator has none."""
    if hasattr(estimator, "labels_"):
        return float(np.bincount(estimator.labels_).min())
    return np.var(estimator.transform(X))


def pipeline(subject: Subject, n_rows: int, model: Model) -> Callable:
    return partial(make_pipeline(MaxAbsScaler(), subject.build(model)).fit, table(n_rows, "frame"))


def grid_search(subject: Subject, n_rows: int, n_jobs: int, model: Model) -> Callable:
    scoring = None if hasattr(subject.peer(), "score") else label_free_score
    grid = {subject.size: [2, 4, 6, 8, 12]}
    search = GridSearchCV(model(), grid, scoring=scoring, n_jobs=n_jobs, error_score="raise")
    return partial(search.fit, table(n_rows))


def selection(subject: Subject, tool: str, n_rows: int, model: Model) -> Callable:
    function = resolve_name(f"skunsup.model_selection:{tool}")
    return partial(function, subject.build(model), table(n_rows), **TOOLS[tool])


TOOLS = {
    "gap_statistic": {"n_references": 4, "random_state": 0},
    "cluster_stability": {"n_resamples": 20, "random_state": 0},
    "cluster_sensitivity": {"param_grid": {"n_clusters": [2, 4, 8, 16]}},
}


def cases(name: str) -> Iterator[Case]:
    subject, plan = SUBJECTS[name], PLANS[name]
    forms = [form for form in FORMS if (name, form) != ("ica", "sparse")]
    some_rows = max(plan.fit_rows // 10, 500)

    def case(label: str, prepare: Callable, *args: Any, peer: Model = subject.peer) -> Case:
        return Case(f"{name} {label}", partial(prepare, subject, *args), subject.ours, peer)

    for form in forms:
        for n in 100, plan.fit_rows:
            yield case(f"fit {n} {form}", fit, n, form, {})
    for options in plan.options:
        settings = " ".join(f"{key}={value}" for key, value in options.items())
        yield case(f"fit {some_rows} {settings}", fit, some_rows, "float64", options)

    for method in plan.methods:
        peer = (method == "partial_fit" and subject.online_peer) or subject.peer
        for form in forms:
            for n in 1, 100, plan.call_rows:
                yield case(f"{method} {n} {form}", call, method, n, form, peer=peer)

    yield case(f"Pipeline {some_rows}", pipeline, some_rows)
    for n_jobs in 1, 2:
        if name != "tsne":  # scikit-learn's cannot place held-out rows, so cannot be searched.
            yield case(f"GridSearchCV {some_rows} n_jobs={n_jobs}", grid_search, some_rows, n_jobs)
    if subject.size == "n_clusters":
        for tool, n in product(TOOLS, {1_000, max(1_000, some_rows // 5)}):
            yield case(f"{tool} {n}", selection, tool, n)
