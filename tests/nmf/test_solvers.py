import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, sparse
from sklearn.base import clone

from skunsup import NNMF
from skunsup._core.base.validation import training_rows
from skunsup._nmf.descent import descend
from skunsup._nmf.hals import Hals
from skunsup._nmf.multiplicative import Multiplicative
from skunsup._nmf.objective import Objective, Penalty
from skunsup._nmf.solver import Start


def make_solver(X, W, H, beta, penalty=(0.0, 0.0), block_rows=7):
    rows = training_rows(NNMF(), X, allow_nan=True).recut(block_rows)
    objective = Objective(beta, Penalty(*penalty), Penalty(*penalty))
    start = Start(rows.states().keep(np.transpose, rows.split(W)), H)
    return (Hals if beta == 2 else Multiplicative)(rows, start, objective)


def factors(solver):
    return np.hstack([part.latest for part in solver.Wt.parts]).T, solver.H.latest


@given(
    seed=st.integers(0, 2**32 - 1),
    shape=st.tuples(st.integers(1, 30), st.integers(1, 20), st.integers(1, 6)),
    beta=st.sampled_from([-1.0, 0.0, 0.5, 1.0, 1.5, 2.0, 3.0]),
    penalty=st.sampled_from([(0.0, 0.0), (0.3, 0.0), (0.0, 5.0), (0.3, 0.3)]),
    missing=st.sampled_from([0, 0.2]),
)
def test_without_momentum_the_objective_never_rises(
    plain_loss, seed, shape, beta, penalty, missing
):
    rng, (n, d, k) = np.random.default_rng(seed), shape
    X = np.where(rng.random((n, d)) < missing, np.nan, rng.gamma(2, size=(n, d)))
    solver = make_solver(X, rng.random((n, k)), rng.random((k, d)), beta, penalty)
    objectives = []
    for _ in range(15):
        W, H = factors(solver)
        sizes = [(F.sum(), 0.5 * np.sum(F**2)) for F in (W, H)]
        objectives.append(plain_loss(X, W @ H, beta) + np.sum(sizes @ np.array(penalty)))
        solver.step(0.0, measure=False)
    # The floor under the entries of a factor can undo a millionth.
    assert np.diff(objectives).max() <= 1e-5 * objectives[0] + 1e-12


def test_a_kullback_leibler_step_is_a_step_of_em(rng, counts, container):
    W, H = rng.uniform(0.1, 1, (90, 3)), rng.uniform(0.1, 1, (3, 25))
    shares = np.einsum("ij,ik,kj->ikj", counts / (W @ H), W, H)
    new_W = shares.sum(axis=2) / H.sum(axis=1)
    solver = make_solver(container(counts), W, H, 1.0)
    solver.step(0.0, measure=False)
    assert factors(solver)[0] == pytest.approx(new_W)
    assert factors(solver)[1] == pytest.approx(shares.sum(axis=0) / new_W.sum(axis=0)[:, None])


def test_hals_reports_the_objective_of_its_factors(rng, counts, container):
    solver = make_solver(container(counts), rng.random((90, 3)), rng.random((3, 25)), 2.0, (2.0, 0))
    reported = solver.step(0.0, measure=True)
    W, H = factors(solver)
    assert reported == pytest.approx(0.5 * np.sum((counts - W @ H) ** 2) + 2 * (W.sum() + H.sum()))


@pytest.mark.parametrize("beta", [1.0, 2.0])
def test_momentum_outruns_plain_steps(rng, plain_loss, beta):
    X = rng.random((60, 6)) @ rng.random((6, 40))
    start = rng.random((60, 6)), rng.random((6, 40))
    fast, plain = make_solver(X, *start, beta), make_solver(X, *start, beta)
    descend(fast, tol=0, max_iter=100)
    for _ in range(100):
        plain.step(0.0, measure=False)
    fast_loss, slow_loss = (plain_loss(X, np.matmul(*factors(s)), beta) for s in (fast, plain))
    assert fast_loss < slow_loss / 3


def test_a_spell_of_rising_losses_is_not_convergence(rng, product):
    solver = make_solver(product, rng.random((60, 4)), rng.random((4, 12)), 2.0)
    losses = iter([5.0, 4.0, *np.linspace(9, 4, 20), *[3.0] * 30])
    solver.step, solver.statistics = lambda *args, **kwargs: next(losses), None
    assert descend(solver, tol=1e-4, max_iter=50).n_iter == 33


def test_sparse_rows_that_must_be_made_dense_are_so_in_pieces():
    X = sparse.eye_array(5000, format="csr")
    nmf = NNMF(2, beta_loss=1.5, init="random", max_iter=1, tol=0)
    nmf.fit(X[:5, :5])  # It compiles here.
    tracemalloc.start()
    clone(nmf).partial_fit(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * 5000**2 / 2


def test_codes_are_exact_with_far_more_components_than_columns(rng):
    """The free variables are dependent, and rounding in their Cholesky factor must not grow."""
    X = (rng.gamma(0.6, size=(1000, 5)) @ rng.gamma(0.6, size=(5, 16))).astype(np.float32)
    model = NNMF(60, init="random", max_iter=20, tol=0, random_state=0)
    W, H = model.fit_transform(X), model.components_.astype(float)
    least = [optimize.nnls(H.T, x, maxiter=9999)[1] for x in X]
    excess = np.linalg.norm(W @ H - X, axis=1) - least
    assert (excess < 1e-5 * np.linalg.norm(X, axis=1)).all()
