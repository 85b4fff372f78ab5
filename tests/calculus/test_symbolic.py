import sys

import numpy as np
import pytest
import scipy.special
import scipy.stats
import sympy
from scipy.optimize import rosen, rosen_der

from keras_gd import minimize
from keras_gd.calculus import from_sympy

a, b = sympy.symbols("a b")


def test_a_long_sum_agrees_with_scipy():
    s, x = sympy.symbols("s:60"), np.random.default_rng(0).normal(size=60)
    terms = [100 * (s[i + 1] - s[i] ** 2) ** 2 + (1 - s[i]) ** 2 for i in range(59)]
    f, gradient = from_sympy(sympy.Add(*terms), s)
    assert f(x) == pytest.approx(rosen(x), rel=1e-12)
    np.testing.assert_allclose(gradient(x), rosen_der(x), rtol=1e-10)


def test_minimize_takes_the_pair():
    f, gradient = from_sympy((a - 1) ** 2 + sympy.cosh(b - 2), [b, a])
    np.testing.assert_allclose(minimize(f, [0, 0], gradient=gradient).x, [2, 1], atol=1e-6)


@pytest.mark.parametrize(
    ("expression", "symbols", "x", "value", "slopes"),
    [
        (abs(a) + sympy.Max(a, b), [a, b], [-2, 3], 5, [-1, 1]),
        (sympy.sign(a) * a, a, -2, 2, [-1]),
        (1 / a, (a, b), [2, 9], 0.5, [-0.25, 0]),
        (sympy.Integer(3), [a], [1], 3, [0]),
        (sympy.Piecewise((sympy.sqrt(a), a > 0), (-a, True)), [a], [-4], 4, [-1]),
        (sympy.Matrix([[a * b]]), sympy.Matrix([a, b]), [2, 3], 6, [3, 2]),
        (sympy.Symbol("1/0 # name") ** 2, [sympy.Symbol("1/0 # name")], [3], 9, [6]),
    ],
)
def test_expressions_as_people_write_them(expression, symbols, x, value, slopes):
    f, gradient = from_sympy(expression, symbols)
    assert f(x) == value and gradient(x).tolist() == slopes


def test_a_sum_over_indexed_symbols():
    v, i = sympy.IndexedBase("v"), sympy.Symbol("i", integer=True)
    f, gradient = from_sympy(sympy.Sum(v[i] ** 2, (i, 0, 1)), [v[0], v[1]])
    assert f([1, 2]) == 5 and gradient([1, 2]).tolist() == [2, 4]


@pytest.mark.parametrize(
    ("expression", "symbols", "message"),
    [
        ("a**2", [a], "not given as text"),
        (sympy.Matrix([a, b]), [a, b], "one scalar"),
        (a, "a", "`symbols` must be"),
        (a + b, {a, b}, "in the order of x"),
        (a, [a, a], "distinct"),
        (a + b, [a], "without a value: b"),
        (sympy.Function("g")(a), [a], "without a value: g"),
        (sympy.floor(a), [a], "cannot differentiate"),
    ],
)
def test_bad_input(expression, symbols, message):
    with pytest.raises((TypeError, ValueError), match=message):
        from_sympy(expression, symbols)


def test_a_wrong_length_and_a_missing_extra(monkeypatch):
    with pytest.raises(ValueError, match="2 numbers"):
        from_sympy(a + b, [a, b])[0]([1, 2, 3])
    monkeypatch.setitem(sys.modules, "sympy", None)
    with pytest.raises(ImportError, match=r"keras-gd\[symbolic\]"):
        from_sympy(a, [a])


def test_an_integer_beyond_those_of_numpy():
    rate = sympy.Symbol("rate")
    f, _ = from_sympy(rate - 200 * sympy.log(rate) + sympy.log(sympy.factorial(200)), rate)
    assert f(190) == pytest.approx(-scipy.stats.poisson.logpmf(200, 190))


def test_a_real_sum_of_complex_terms():
    f, gradient = from_sympy(abs(sympy.exp(sympy.I * a) - b) ** 2, [a, b])
    assert f([1.5, 0.7]) == pytest.approx(1.49 - 1.4 * np.cos(1.5))
    assert gradient([1.5, 0.7]) == pytest.approx([1.4 * np.sin(1.5), 1.4 - 2 * np.cos(1.5)])
    assert np.isnan(from_sympy(sympy.exp(sympy.I * a), [a])[0]([1.5]))


def test_functions_that_numpy_lacks_or_gets_wrong_at_zero():
    x = sympy.Symbol("x")
    f, gradient = from_sympy(sympy.elliptic_k(x), x)
    slope = (scipy.special.ellipk(0.3001) - scipy.special.ellipk(0.2999)) / 2e-4
    assert (f(0.3), *gradient(0.3)) == pytest.approx((scipy.special.ellipk(0.3), slope))
    f, gradient = from_sympy(sympy.sinc(x), x)
    assert (f(0), *gradient(0), *gradient(np.pi)) == pytest.approx((1, 0, -1 / np.pi))
    with pytest.raises(ValueError, match="cannot evaluate mathieuc"):
        from_sympy(sympy.mathieuc(1, 2, x), x)
