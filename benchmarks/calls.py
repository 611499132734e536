"""The cases of the sweep: each is one call, made the same way of ours and of scikit-learn's."""

from collections.abc import Callable, Iterator
from functools import cache, lru_cache, partial
from itertools import product
from pkgutil import resolve_name
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MaxAbsScaler

from .subjects import SUBJECTS, Model, Subject, synthetic, synthetic_text

N_COLUMNS = 24
TRAINING_ROWS = 500  # For the models whose other calls are timed.


class Plan(NamedTuple):
    """What to try on one estimator, at row counts that take scikit-learn about a second."""

    fit_rows: int
    call_rows: int
    methods: list[str]
    options: list[dict]
    shapes: list[tuple[int, int, int, str]]  # Other tables: rows, columns, K and form.


CLUSTERER = ["transform", "predict", "score"]
FACTORISER = ["transform", "score", "inverse_transform"]

PLANS = {
    "pca": Plan(
        fit_rows=1_000_000,
        call_rows=1_000_000,
        methods=[*FACTORISER, "partial_fit"],
        options=[{"whiten": True}, {"n_components": 0.9}],
        shapes=[
            (20_000, 2_000, 500, "float32"),
            (1_000, 30_000, 10, "float32"),
            (200_000, 100, 100, "float32"),
            (100_000, 2_000, 20, "text"),
        ],
    ),
    "kmeans": Plan(
        fit_rows=1_000_000,
        call_rows=1_000_000,
        methods=[*CLUSTERER, "partial_fit"],
        options=[{"init": "random"}, {"n_init": 3}, {"n_clusters": 2}],
        shapes=[
            (20_000, 1_536, 10, "float32"),
            (50_000, 64, 500, "float32"),
            (10_000, 10, 3, "float64"),
            (100_000, 5_000, 10, "text"),
            (5_000, 100_000, 50, "text"),
        ],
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
        shapes=[(4_000, 1_000, 5, "float32"), (300, 20_000, 5, "float64")],
    ),
    "density": Plan(
        fit_rows=10_000,
        call_rows=100_000,
        methods=CLUSTERER,
        options=[{"metric": "manhattan"}, {"cluster_selection_method": "leaf"}],
        shapes=[(3_000, 384, 10, "float32"), (30_000, 2, 20, "float64")],
    ),
    "mixture": Plan(
        fit_rows=30_000,
        call_rows=300_000,
        methods=["predict", "predict_proba", "score"],
        options=[{"covariance_type": kind} for kind in ("tied", "diag", "spherical")],
        shapes=[(5_000, 200, 4, "float32"), (100_000, 2, 10, "float64")],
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
        shapes=[
            (3_000, 1_000, 10, "float64"),
            (100, 10_000, 4, "float64"),
            (30_000, 5_000, 10, "text"),
        ],
    ),
    "dictionary": Plan(
        fit_rows=2_000,
        call_rows=2_000,
        methods=[*FACTORISER, "partial_fit"],
        options=[{"n_components": 48}, {"positive_dict": True}],
        shapes=[(500, 400, 30, "float64")],
    ),
    "ica": Plan(
        fit_rows=300_000,
        call_rows=1_000_000,
        methods=FACTORISER,
        options=[{"algorithm": "deflation"}, {"fun": "exp"}, {"fun": "cube"}],
        shapes=[(2_000, 500, 20, "float64"), (1_000_000, 3, 3, "float64")],
    ),
    "tsne": Plan(
        fit_rows=1_000,
        call_rows=2_000,
        methods=["transform"],
        options=[{"n_components": 3}, {"metric": "cosine"}],
        shapes=[(1_500, 784, 2, "float32")],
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


def built(subject: Subject, model: Model, options: dict) -> Any:
    estimator = subject.build(model, **options)
    if "beta_loss" in options and "solver" in estimator.get_params():
        estimator.set_params(solver="mu")  # scikit-learn's default solver refuses other losses.
    return estimator


def fit(subject: Subject, n_rows: int, form: str, options: dict, model: Model) -> Callable:
    return partial(built(subject, model, options).fit, table(n_rows, form))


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


@lru_cache(maxsize=1)
def shaped_table(n_rows: int, n_columns: int, form: str) -> Any:
    if form == "text":
        return synthetic_text(n_rows, n_columns)
    return FORMS[form](synthetic(n_rows, n_columns, n_sources=min(40, n_columns)))


@lru_cache(maxsize=1)
def shaped_model(subject: Subject, shape: tuple, model: Model) -> Any:
    return shaped_call(subject, shape, "fit", shape[0], model)()


def shaped_call(subject: Subject, shape: tuple, method: str, n_rows: int, model: Model) -> Callable:
    X = shaped_table(*shape[:2], shape[3])[:n_rows]
    if method == "fit":
        return partial(subject.build(model, **{subject.size: shape[2]}).fit, X)
    estimator = shaped_model(subject, shape, model)
    if method == "inverse_transform":
        X = np.ascontiguousarray(estimator.transform(X))
    return partial(getattr(estimator, method), X)


def queries_of(subject: Subject, form: str) -> list[str]:
    """Those that the peer has. Text is not rebuilt, as it would be too large."""
    methods = ["transform", "predict"] + ["inverse_transform"] * (form != "text")
    return [method for method in methods if hasattr(subject.peer(), method)]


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
    forms = [form for form in FORMS if form != "sparse" or name not in ("ica", "mixture")]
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

    for shape in plan.shapes:
        n_rows, label = shape[0], "{}x{} K={} {}".format(*shape)
        yield case(f"fit {label}", shaped_call, shape, "fit", n_rows)
        for method, n in product(queries_of(subject, shape[3]), sorted({1, 100, n_rows})):
            yield case(f"{method} {n} of {label}", shaped_call, shape, method, n)

    yield case(f"Pipeline {some_rows}", pipeline, some_rows)
    for n_jobs in 1, 2:
        if name not in ("tsne", "density"):  # scikit-learn's cannot place held-out rows.
            yield case(f"GridSearchCV {some_rows} n_jobs={n_jobs}", grid_search, some_rows, n_jobs)
    if subject.size == "n_clusters":
        for tool, n in product(TOOLS, {1_000, max(1_000, some_rows // 5)}):
            yield case(f"{tool} {n}", selection, tool, n)
