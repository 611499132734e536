"""The inputs of the race, derived from the files in $SKUNSUP_DATA and cached on disk."""

import os
from pathlib import Path

import joblib
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from scipy import sparse
from sklearn.datasets import load_digits, make_blobs
from sklearn.decomposition import PCA, TruncatedSVD
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.preprocessing import normalize

CACHE = Path(__file__).parent / ".cache"
HELD_OUT = 2_000

cached = joblib.Memory(CACHE, verbose=0).cache


def data_file(name: str) -> Path:
    if "SKUNSUP_DATA" not in os.environ:
        raise FileNotFoundError(f"Set SKUNSUP_DATA to a folder that holds {name}.npz.")
    return Path(os.environ["SKUNSUP_DATA"], f"{name}.npz")


def read(name: str, key: str) -> NDArray:
    with np.load(data_file(name)) as arrays:
        return arrays[key]


def digits() -> NDArray:
    return np.ascontiguousarray(load_digits().data)


@cached
def fashion() -> NDArray:
    return read("fashion_mnist", "X") / np.float32(255)


def mnist() -> NDArray:
    return read("mnist_test10k", "X") / np.float32(255)


def faces() -> NDArray:
    return read("orl_faces", "images").reshape(400, -1) / 255


def astronaut() -> NDArray:
    return read("natural_images", "astronaut").reshape(-1, 3) / np.float32(255)


def news() -> sparse.csr_matrix:
    counts = sparse.load_npz(data_file("newsgroups20_counts"))
    return TfidfTransformer().fit_transform(counts.astype(np.float64))


@cached
def news_256() -> NDArray:
    """It stands in for text embeddings: 256 latent dimensions, as float32 rows of length 1."""
    X = news()
    reduced = TruncatedSVD(256, random_state=0).fit_transform(X[X.getnnz(axis=1) > 0])
    return normalize(reduced).astype(np.float32)


@cached
def news_latent(n_columns: int) -> NDArray:
    X = news()
    return normalize(TruncatedSVD(n_columns, random_state=0).fit_transform(X[X.getnnz(axis=1) > 0]))


def faces_50() -> NDArray:
    return PCA(50, svd_solver="full").fit_transform(faces())


def news_12k() -> NDArray:
    return news_256()[:12_000].astype(np.float64)


def fashion_10k() -> NDArray:
    return fashion()[:10_000].astype(np.float64)


def blobs(n_rows: int, n_columns: int, n_groups: int, spread: float) -> NDArray:
    return make_blobs(n_rows, n_columns, centers=n_groups, cluster_std=spread, random_state=0)[0]


def birch1() -> NDArray:
    return read("clustering_benchmarks", "birch1_X").astype(np.float64)


def worms() -> NDArray:
    return read("clustering_benchmarks", "worms_2_X")


def eeg() -> NDArray:
    return read("eeg_eeglab32", "X").astype(np.float64, order="C")


def principal_scores(X: NDArray, n_components: int) -> NDArray:
    centred = X - X.mean(axis=0, dtype=np.float64)
    _, axes = np.linalg.eigh(centred.T @ centred)
    return centred @ axes[:, ::-1][:, :n_components]


@cached
def fashion_50_double() -> NDArray:
    return principal_scores(fashion(), 50)


def fashion_50() -> NDArray:
    return fashion_50_double().astype(np.float32)


def fashion_20k() -> NDArray:
    return fashion_50_double()[:20_000].copy()


@cached
def fashion_128() -> NDArray:
    return principal_scores(fashion(), 128).astype(np.float32)


@cached
def mnist_50() -> NDArray:
    return principal_scores(mnist(), 50).astype(np.float32)


@cached
def low_rank() -> NDArray:
    """10,000 x 5,000 of rank 300 with weights 1 / i, plus noise."""
    rng = np.random.default_rng(0)
    left = rng.standard_normal((10_000, 300), np.float32) / np.arange(1, 301, dtype=np.float32)
    X = left @ rng.standard_normal((300, 5_000), np.float32)
    return X + 0.1 * rng.standard_normal(X.shape, np.float32)


def spectrogram() -> NDArray:
    """Magnitudes of the Sugar Plum Fairy under a Hann window, with frames as rows."""
    audio = read("audio_sugar_plum", "audio") / 2**15
    frames = sliding_window_view(audio, 1024)[::256]
    return np.abs(np.fft.rfft(frames * np.hanning(1025)[:-1]))


def patches(image: str, side: int, count: int) -> NDArray:
    windows = sliding_window_view(read("natural_images", image) / 255, (side, side))
    drawn = np.random.default_rng(0).choice(len(windows) * windows.shape[1], count, replace=False)
    return windows[np.unravel_index(drawn, windows.shape[:2])].reshape(count, -1)


def camera_patches(held_out: bool = False) -> NDArray:
    X = patches("camera", 8, 50_000 + HELD_OUT)
    X -= X.mean(axis=1, keepdims=True)
    X /= np.linalg.norm(X, axis=1, keepdims=True)
    return X[-HELD_OUT:] if held_out else X[:-HELD_OUT]


def mnist_ninths(held_out: bool = False) -> NDArray:
    """MNIST divided by 9, which gives its rows a norm of about 1."""
    X = mnist().astype(np.float64) / 9
    return X[-HELD_OUT:] if held_out else X[:-HELD_OUT]


def grass_patches() -> NDArray:
    return patches("grass", 12, 50_000)


@cached
def mixture() -> NDArray:
    """500,000 samples of 32 Laplace and 32 uniform sources, mixed."""
    rng = np.random.default_rng(0)
    shape = 500_000, 32
    sources = np.hstack([rng.laplace(size=shape), rng.uniform(-1, 1, size=shape)])
    return sources @ rng.standard_normal((64, 64))


def fashion_30() -> NDArray:
    return fashion_50_double()[:, :30].copy()


def fashion_30_20k() -> NDArray:
    return fashion_30()[:20_000].copy()


def noisy_astronaut() -> NDArray:
    """Uniform noise of one grey level, so that no component can collapse onto one colour."""
    pixels = read("natural_images", "astronaut").reshape(-1, 3)
    return (pixels + np.random.default_rng(0).uniform(-0.5, 0.5, pixels.shape)) / 255
