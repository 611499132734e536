"""Conversion, the range of values, moments and the limit on memory."""

import numpy as np
import psutil
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from skunsup import LloydKMeans
from skunsup._core.base.estimator import check_unchanged, fitted_array
from skunsup._core.base.validation import query_rows
from skunsup._core.data import memory, rows
from skunsup._core.data.blocks import as_block, as_dense
from skunsup._core.data.conversion import converted
from skunsup._core.data.moments import block_moments
from skunsup._core.data.rows import LocalRows
from skunsup._core.data.value_range import ValueRange
from skunsup._core.parallel.threads import own_threads

LAYOUTS = {
    "C": np.ascontiguousarray,
    "F": np.asfortranarray,
    "reversed": lambda X: np.ascontiguousarray(X[::-1, ::-1])[::-1, ::-1],
}


@pytest.mark.kernels
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("kind", [bool, np.int16, np.float32, np.float16, ">f8"])
def test_any_type_and_layout_gives_the_same_rows_and_range(rng, layout, kind):
    for shape in (60_001, 1), (3_001, 37), (3, 40_001):
        X = rng.integers(-9, 9, shape)
        X[-1, -1], X[1, 0] = 50, -70
        X = LAYOUTS[layout](X.astype(kind))
        with own_threads(3):
            assert_array_equal(converted(X, np.float64), X.astype(np.float64), strict=True)
            assert LocalRows(X, np.float64).value_range == ValueRange(X.min(), X.max(), False)


@pytest.mark.kernels
def test_the_range_sees_a_nan_in_any_task(dtype):
    for position in 0, 99_999, 400_000:
        X = np.ones((400_001, 1), dtype)
        X[position] = np.nan
        assert LocalRows(X).value_range == ValueRange(1, 1, True)


def test_the_range_is_that_of_the_converted_values():
    with np.errstate(over="ignore"):
        assert LocalRows(np.full((2, 2), 1e50), np.float32).value_range.high == np.inf


@pytest.mark.kernels
def test_moments_in_many_tasks(rng, container):
    X = (rng.normal(size=(20_001, 5)) + 1e8) * (rng.random((20_001, 5)) < [1, 1, 0.5, 0.1, 0])
    X[::7, 1] = np.nan
    moments = block_moments(as_block(container(X)))
    assert_allclose(moments.mean, np.nanmean(X, axis=0), rtol=1e-12)
    assert_allclose(moments.squares / moments.count, np.nanvar(X, axis=0), rtol=1e-9)


def test_a_checked_query_is_one_view_and_is_still_checked(rng, container, monkeypatch):
    monkeypatch.setattr(rows, "_LARGE_BLOCK_ENTRIES", 100)
    model, X = LloydKMeans(), container(rng.random((500, 3)))
    model.n_features_in_, values = 3, X.data if sparse.issparse(X) else X
    (block,) = query_rows(model, X).in_large_blocks().held().collect(lambda block: block)
    assert np.shares_memory(block.data if sparse.issparse(X) else block, values)
    values[-1] = np.nan
    with pytest.raises(ValueError, match="NaN"):
        query_rows(model, X).in_large_blocks().held()


def test_integers_in_a_query_are_checked_for_their_sign():
    model = LloydKMeans()
    model.n_features_in_ = 2
    with pytest.raises(ValueError, match="such as -2 in column 1"):
        query_rows(model, np.array([[1, -2]]), non_negative=True).collect(as_dense)


def test_held_rows_keep_their_bound_on_temporary_values(rng, monkeypatch):
    monkeypatch.setattr(rows, "_LARGE_BLOCK_ENTRIES", 1000)
    X = np.asfortranarray(rng.random((500, 3)))
    blocks = LocalRows(X).in_large_blocks(row_entries=10).held().collect(as_dense)
    assert_array_equal(np.vstack(blocks), X)
    assert max(map(len, blocks)) == 100


def test_a_changed_parameter_is_named_with_both_values():
    check_unchanged("n_components", 4, np.int64(4))
    with pytest.raises(ValueError, match=r"n_components has changed .* from 4 to 6"):
        check_unchanged("n_components", 4, 6)


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (np.ones((2, 4)), r"of shape \(2, 4\) does not fit: it must be \(any, 3\)"),
        (np.ones((0, 3)), "of shape"),
        (np.ones(3), "of shape"),
        ([["a", "b", "c"]], "must hold real numbers"),
        ([[1, np.nan, 1]], "must be finite"),
        ([[1, -1, 1]], "must be finite and non-negative"),
    ],
)
def test_an_overwritten_attribute_is_refused(value, message):
    model = LloydKMeans()
    model.cluster_centers_ = value
    with pytest.raises(ValueError, match=f"cluster_centers_ {message}"):
        fitted_array(model, "cluster_centers_", (None, 3), non_negative=True)


@pytest.mark.parametrize(
    ("own", "limits"),
    [
        ("0::/", {"memory.max": 2e8}),
        ("0::/slurm/job/step", {"slurm/job/memory.max": 2e8, "slurm/job/step/memory.max": "max"}),
        ("0::/user/run.scope", {"user/run.scope/memory.max": 2e8, "other/memory.max": 1e6}),
        ("5:cpu:/a\n4:memory:/slurm/job", {"memory/slurm/job/memory.limit_in_bytes": 2e8}),
        ("4:memory:/docker/unseen", {"memory/memory.limit_in_bytes": 2e8}),
    ],
    ids=["container", "slurm", "systemd", "slurm-v1", "container-v1"],
)
def test_the_limit_is_that_of_our_own_control_group(tmp_path, monkeypatch, own, limits):
    for name, limit in {"own": own, **limits}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{limit if isinstance(limit, str) else int(limit)}\n")
    monkeypatch.setattr(memory, "_OWN_GROUPS", tmp_path / "own")
    monkeypatch.setattr(memory, "_ALL_GROUPS", tmp_path)
    memory.check_room(1.5e8, "This", "")
    with pytest.raises(MemoryError, match=r"This needs 0.3 GB .* may use 0.2 GB. Try less"):
        memory.check_room(3e8, "This", "Try less.")


def test_without_control_groups_the_limit_is_the_machines_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(memory, "_OWN_GROUPS", tmp_path / "absent")
    monkeypatch.delattr(psutil, "RLIMIT_AS", raising=False)  # As on Windows and macOS.
    assert memory.memory_limit() == psutil.virtual_memory().total
