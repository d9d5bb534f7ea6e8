import itertools
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import mpmath
import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

from stream_bayes.special import beta_quantile, gamma_quantile, quantiles, t_quantile, tables

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

LEVELS = [0.025, 0.975, 0.0005, 0.3, 0.5, 0.9999]
FUNCTIONS = [(t_quantile, 1), (gamma_quantile, 1), (beta_quantile, 2)]
each_function = pytest.mark.parametrize(("quantile", "arity"), FUNCTIONS)


def parameters(arity, rows=1500, low=1e-3, high=1e12):
    """Fractions across the whole range, then the halves and integers that counts give."""
    rng = np.random.default_rng(arity)
    spread = np.exp(rng.uniform(np.log(low), np.log(high), (arity, rows)))
    counts = np.ceil(2 ** rng.uniform(-1, 13, (arity, rows))) / 2
    return np.hstack([spread, counts])


@pytest.mark.parametrize("q", LEVELS)
def test_t_agrees_with_scipy(mode, q):
    (df,) = parameters(1, low=0.03)  # below that, SciPy's answer stops growing near 1e153
    assert_allclose(t_quantile(df, q), special.stdtrit(df, q), rtol=3e-11, atol=1e-15)


@pytest.mark.parametrize("q", LEVELS)
def test_gamma_agrees_with_scipy(mode, q):
    (shape,) = parameters(1)
    expected = special.gammaincinv(shape, q)
    assert_allclose(gamma_quantile(shape, q), expected, rtol=3e-11, atol=1e-300)


@pytest.mark.parametrize("q", LEVELS)
def test_beta_agrees_with_scipy(mode, q):
    a, b = parameters(2, high=1e7)  # SciPy loses digits above that, so mpmath judges there
    assert_allclose(beta_quantile(a, b, q), special.betaincinv(a, b, q), rtol=1e-10, atol=1e-300)


@settings(max_examples=150, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(a=st.floats(0.1, 1e5), b=st.floats(0.1, 1e5), q=st.floats(1e-5, 1 - 1e-5))
def test_any_level_agrees_with_scipy(mode, a, b, q):
    a, b = np.array([a]), np.array([b])
    assert_allclose(beta_quantile(a, b, q), special.betaincinv(a, b, q), rtol=1e-10)
    assert_allclose(gamma_quantile(a, q), special.gammaincinv(a, q), rtol=1e-10)
    assert_allclose(t_quantile(a, q), special.stdtrit(a, q), rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize(("df", "q"), [(0.001, 0.6), (0.001, 0.7), (0.006, 0.975), (0.02, 0.975)])
def test_t_with_tiny_df_agrees_with_mpmath(mode, df, q):
    (t,) = t_quantile(np.array([df]), q)
    with mpmath.workdps(40):
        tails = mpmath.betainc(df / 2, 0.5, 0, df / (df + mpmath.mpf(t) ** 2), regularized=True)
        assert abs(mpmath.log(tails / (2 * (1 - q)))) / df < 1e-11  # the tails fall as t ** -df


def log_odds_error(a, b, q, odds):
    """How far log(odds) lies from the true quantile, by integrating the density to 50 digits."""
    with mpmath.workdps(50):
        a, b, q, start = mpmath.mpf(a), mpmath.mpf(b), mpmath.mpf(q), mpmath.log(odds)
        log_beta = mpmath.loggamma(a) + mpmath.loggamma(b) - mpmath.loggamma(a + b)

        def density(y):
            return mpmath.exp(a * y - (a + b) * mpmath.log1p(mpmath.exp(y)) - log_beta)

        step = mpmath.sqrt(1 / a + 1 / b) * (-1 if q < 0.5 else 1)
        at_start = density(start)
        points = [0, 1, 4, 16, 64, 256]
        with mpmath.workdps(35):
            tail = abs(step) * mpmath.quad(
                lambda s: density(start + s * step) / at_start, points, method="gauss-legendre"
            )
        return float(abs(tail - min(q, 1 - q) / at_start))


@pytest.mark.parametrize("q", [0.025, 0.975, 1e-9])
@pytest.mark.parametrize(
    ("a", "b"),
    [(1, 1e9), (0.5, 1e12), (2.5, 3e7), (1000, 1e9), (7e3, 3e11), (9e3, 4e4), (8e9, 4e10)],
)
def test_large_beta_agrees_with_mpmath(mode, a, b, q):
    (x,) = beta_quantile(np.array([a], float), np.array([b], float), q)
    assert log_odds_error(a, b, q, x / (1 - x)) < 1e-11
    (mirrored,) = beta_quantile(np.array([b], float), np.array([a], float), 1 - q)
    assert mirrored == pytest.approx(1 - x, rel=1e-11)


@pytest.mark.parametrize("shape", [3.0, 2e4, 1.4e8, 1e12])
def test_far_gamma_tail_agrees_with_mpmath(mode, shape):
    (x,) = gamma_quantile(np.array([shape]), 1e-6)
    with mpmath.workdps(50):
        a, x = mpmath.mpf(shape), mpmath.mpf(x)
        density = mpmath.exp(a * mpmath.log(x) - x - mpmath.loggamma(a))  # of log x
        points = [step / mpmath.sqrt(a) for step in (-64, -16, -4, -1, 0)]
        tail = mpmath.quad(lambda y: mpmath.exp(a * y - x * mpmath.expm1(y)), points)
        assert abs(tail - 1e-6 / density) < 1e-11


@pytest.mark.parametrize("q", [1e-100, 1e-12, 0.025, 0.975, 1 - 1e-12])
def test_closed_forms(mode, q):
    n = np.geomspace(0.5, 1e20, 200)
    one = np.ones_like(n)
    assert_allclose(beta_quantile(n, one, q), q ** (1 / n), rtol=3e-11)
    assert_allclose(beta_quantile(one, n, q), -np.expm1(np.log1p(-q) / n), rtol=3e-11)
    assert_allclose(gamma_quantile(one, q), -np.log1p(-q), rtol=3e-11)
    assert_allclose(t_quantile(2 * one, q), (2 * q - 1) / np.sqrt(2 * q * (1 - q)), rtol=3e-11)
    assert_allclose(t_quantile(np.array([np.inf]), q), special.ndtri(q), rtol=1e-13)


@each_function
def test_absurd_parameters_still_give_ordered_quantiles(mode, quantile, arity):
    values = [1e-320, 1e-50, 1e-10, 1e-3, 0.5, 1, 7.3, 1e5, 1e16, 1e200]
    columns = np.array(list(itertools.product(values, repeat=arity))).T
    levels = [5e-324, 1e-30, 0.025, 0.5, 0.975, 1 - 1e-16]
    results = np.array([quantile(*columns, q) for q in levels])
    assert (results[:-1] <= results[1:]).all()


@each_function
@pytest.mark.parametrize("q", [0.025, 0.5])
def test_invalid_parameters_give_nan(mode, quantile, arity, q):
    bad = np.array([np.nan, -np.nan, 0.0, -0.0, -1.0, -np.inf, 3.0])
    for position in range(arity):
        columns = [bad if column == position else np.full(7, 2.0) for column in range(arity)]
        assert np.isnan(quantile(*columns, q)).tolist() == [True] * 6 + [False]


@each_function
def test_no_rows(mode, quantile, arity):
    assert quantile(*np.empty((arity, 0)), 0.025).shape == (0,)


@each_function
@pytest.mark.parametrize("q", [0, 1, -0.1, 95, np.nan])
def test_level_outside_the_unit_interval_is_refused(quantile, arity, q):
    with pytest.raises(ValueError, match="between 0 and 1"):
        quantile(*np.ones((arity, 1)), q)


def test_unequal_lengths_are_refused():
    with pytest.raises(ValueError, match="differ in length"):
        beta_quantile(np.ones(3), np.ones(2), 0.5)


@each_function
def test_result_ignores_order_batches_and_threads(compiled_mode, quantile, arity):
    columns = parameters(arity, high=1e5)
    quantiles._table.cache_clear()
    whole = quantile(*columns, 0.025)
    quantiles._table.cache_clear()
    cuts = [*range(1, 300), *np.sort(np.random.default_rng(0).integers(300, len(whole), 80))]
    batches = np.split(columns[:, ::-1], cuts, axis=1)
    with ThreadPoolExecutor(4) as pool:
        pieces = list(pool.map(lambda batch: quantile(*batch, 0.025), batches))
    assert_array_equal(np.concatenate(pieces)[::-1], whole)


@each_function
def test_any_layout_shares_one_signature(compiled_mode, quantile, arity):
    columns = parameters(arity, rows=20)
    frozen = columns.copy()
    expected = quantile(*columns, 0.975)
    assert_array_equal(columns, frozen)
    frozen.setflags(write=False)
    assert_array_equal(quantile(*frozen, 0.975), expected)
    assert_array_equal(quantile(*np.asfortranarray(columns), np.float64(0.975)), expected)
    for kernel in (quantiles._SOLVER, tables._READERS[arity]):
        assert len(kernel.for_rows(1).signatures) == 1


@each_function
def test_ordinary_rows_are_looked_up_not_solved(compiled_mode, monkeypatch, quantile, arity):
    columns = parameters(arity, low=0.5, high=1e9)
    solved = []
    solve = quantiles._solve
    monkeypatch.setattr(quantiles, "_solve", lambda *args: solved.append(args) or solve(*args))
    quantiles._table.cache_clear()
    quantile(*columns, 0.025)
    assert solved
    solved.clear()
    quantile(*columns, 0.025)
    quantiles._table.cache_clear()
    assert not solved


def test_few_rows_load_neither_scipy_nor_numba():
    script = """
import sys
import numpy as np
from stream_bayes.special import beta_quantile, gamma_quantile, t_quantile
x = np.array([0.0, 0.001, 0.5, 44.0, 1e12])
beta_quantile(x, x[::-1], 0.025), gamma_quantile(x, 0.025), t_quantile(x, 0.975)
assert not {"scipy", "numba"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)
