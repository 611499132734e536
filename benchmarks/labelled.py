"""Tables with reference labels, and tables with no groups, to judge the choice of clusters."""

from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.distance import pdist
from sklearn.datasets import load_digits, make_blobs, make_circles, make_moons
from sklearn.metrics import adjusted_rand_score
from sklearn.preprocessing import scale

from . import inputs

MOST_ROWS = 2_000


class Labelled(NamedTuple):
    battery: str
    name: str
    X: NDArray
    labelings: NDArray  # A row for each reference labeling. 0 is noise.

    def agreement(self, labels: NDArray) -> float:
        """The adjusted Rand index off the noise, with the labeling that agrees best.

        On a table with no groups it is 1 for at most one cluster, and otherwise 0.
        """
        if self.labelings.max() == 1:
            return float(len(set(labels[labels >= 0])) <= 1)
        return max(adjusted_rand_score(y[y > 0], labels[y > 0]) for y in self.labelings)


def cut_down(battery: str, name: str, X: NDArray, labelings: NDArray, seed: int = 0) -> Labelled:
    rows = np.sort(np.random.default_rng(seed).permutation(len(X))[:MOST_ROWS])
    return Labelled(battery, name, X[rows].astype(np.float64), np.atleast_2d(labelings)[:, rows])


def published(seed: int) -> Iterator[Labelled]:
    with np.load(inputs.data_file("labelled_tables")) as suite:
        for name in (key.removesuffix("/X") for key in suite.files if key.endswith("/X")):
            X, is_uci = suite[f"{name}/X"], name.startswith("uci")
            battery = "real" if is_uci or "iris" in name else "shapes"
            yield cut_down(battery, name, scale(X) if is_uci else X, suite[f"{name}/y"], seed)
    has_words = inputs.news().getnnz(axis=1) > 0
    for name, X, y in [
        ("digits", *load_digits(return_X_y=True)),
        ("mnist-50", inputs.mnist_50(), inputs.read("mnist_test10k", "y")),
        ("fashion-50", inputs.fashion_50(), inputs.read("fashion_mnist", "y")),
        ("faces-50", inputs.faces_50(), inputs.read("orl_faces", "y")),
        ("news-100", inputs.news_latent(100), inputs.read("newsgroups20_counts", "y")[has_words]),
    ]:
        yield cut_down("real", name, X, y + 1, seed)


def without_groups(battery: str, seed: int, shapes: list[tuple[int, int]]) -> Iterator[Labelled]:
    rng = np.random.default_rng(seed)
    kinds = {
        "uniform": rng.uniform,
        "normal": rng.normal,
        "gamma": lambda size: rng.gamma(2, size=size),
    }
    for kind, draw in kinds.items():
        for n_rows, n_columns in shapes:
            X = draw(size=(n_rows, n_columns)) * np.linspace(1, 0.3, n_columns)
            yield cut_down(battery, f"{kind} {n_rows} x {n_columns}", X, np.ones(n_rows, int))


def drawn(seed: int) -> Iterator[Labelled]:
    """Groups of random number, size, spread and width."""
    rng = np.random.default_rng(seed)
    for n_columns in 2, 3, 5, 10, 30, 200:
        for kind in "round", "long", "skewed", "noisy":
            n_groups, n_rows = int(rng.choice([2, 3, 5, 8, 15, 30])), int(rng.choice([400, 2000]))
            y = rng.choice(n_groups, n_rows, p=rng.dirichlet(np.full(n_groups, 5)))
            centres = rng.normal(size=(n_groups, n_columns))
            apart = np.linalg.norm(centres - centres[:, None], axis=2)
            nearest = np.sort(apart, axis=1)[:, 1]
            shape = n_rows, n_columns
            X = rng.gamma(2, 0.7, shape) if kind == "skewed" else rng.normal(size=shape)
            if kind == "long":
                maps = rng.normal(size=(n_groups, n_columns, n_columns)) / n_columns**0.5
                X = np.einsum("ij,ijk->ik", X, maps[y])
            X = centres[y] + X * (nearest / rng.uniform(5, 8, n_groups) / n_columns**0.15)[y, None]
            if kind == "noisy":
                X[::20], y[::20] = rng.uniform(X.min(axis=0), X.max(axis=0), X[::20].shape), -1
            yield cut_down("drawn", f"{n_groups} {kind}, {n_rows} x {n_columns}", X, y + 1)
    for name, (X, y) in {
        "moons": make_moons(500, noise=0.08, random_state=seed),
        "circles": make_circles(800, noise=0.06, factor=0.5, random_state=seed),
        "80 blobs": make_blobs(2000, 10, centers=80, random_state=seed),
    }.items():
        yield cut_down("drawn", name, X, y + 1)


def small(seed: int) -> Iterator[Labelled]:
    """Blobs of 50 to 500 rows, which may touch."""
    rng = np.random.default_rng(seed)
    for n_rows, n_columns in product((50, 100, 150, 300, 500), (2, 3, 5, 10)):
        n_groups = rng.integers(2, 4 + n_rows // 70)
        spreads = rng.uniform(0.45, 1, n_groups) * n_columns**0.5
        X, y = make_blobs(
            n_rows, n_columns, centers=n_groups, cluster_std=spreads, random_state=rng.integers(999)
        )
        yield cut_down("small", f"{n_groups} blobs, {n_rows} x {n_columns}", X, y + 1)


def unequal(seed: int) -> Iterator[Labelled]:
    """One group has most of the rows."""
    rng = np.random.default_rng(seed)
    for n_rows, n_columns, n_small in product((300, 2000), (2, 3, 6, 30), (1, 2, 4)):
        largest = rng.uniform(0.6, 0.95)
        shares = np.append(largest, (1 - largest) * rng.dirichlet(np.full(n_small, 5)))
        y, centres = rng.choice(1 + n_small, n_rows, p=shares), rng.normal(size=(5, n_columns))
        centres *= rng.uniform(7, 10) / pdist(centres[: 1 + n_small]).min()
        X = centres[y] + rng.normal(size=(n_rows, n_columns))
        yield cut_down("unequal", f"{largest:.0%} and {n_small}, {n_rows} x {n_columns}", X, y + 1)


def all_tables(seed: int = 0) -> list[Labelled]:
    """`seed` draws the synthetic tables, and the rows that are kept of long ones."""
    return [
        *published(seed),
        *without_groups("none", seed, [(500, 2), (1000, 5), (2000, 30)]),
        *drawn(seed),
        *small(seed),
        *unequal(seed),
        *without_groups(
            "drawn none", seed + 1, [(100, 2), (2000, 2), (300, 3), (200, 10), (500, 100)]
        ),
    ]
