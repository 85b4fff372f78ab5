"""Numbers and outputs in units that differ by many decades."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from keras_gd import calculus

OFFSETS = np.linspace(-6e4, 6e4, 40)
LINE = np.array([1e-26, 1.42e9 + 2e3])  # The height and the centre of a radio line.


def misfit(x):
    return np.sum(
        (x[0] * 1e26 * np.exp(-(((OFFSETS - (x[1] - 1.42e9)) / 1e4) ** 2)) - 0.3) ** 2 * (1 + OFFSETS / 1e5)
    )


def by_complex_steps(x):
    return np.array([misfit(x + 1e-20j * step).imag / 1e-20 for step in np.diag(x)]) / x


@pytest.mark.parametrize("method", ["central", "forward"])
def test_a_large_output_hides_no_pole_of_a_small_one(method):
    found = calculus.jacobian(lambda x: [x[1], 2e-28 / x[0] ** 2], [1e-10, 2e6], method)
    assert_allclose(found, [[0, 1], [-400, 0]], rtol=1e-6)


def test_a_tiny_height_hides_no_narrow_peak():
    assert_allclose(calculus.jacobian(misfit, LINE, "central")[0], by_complex_steps(LINE), rtol=1e-5)


@pytest.mark.parametrize("factors", [(1, 1), (-1, 1), (1, 1.01)])
def test_each_slope_is_checked_beside_a_tiny_height(factors):
    report = calculus.check_gradient(misfit, lambda x: by_complex_steps(x) * factors, LINE)
    assert report.ok == (factors == (1, 1))


@pytest.mark.parametrize("factor", [1, 0, -1, 2])
def test_the_tiny_slope_of_a_huge_number_is_checked(factor):
    def pressure(x):
        assert x.all()  # As a solver may fail or hang at 0.
        return x[0] * 1.38e-23 * x[1] / x[2]

    report = calculus.check_gradient(
        pressure, lambda x: pressure(x) / x * [factor, 1, -1], [6e23, 300, 0.0224]
    )
    assert report.ok == (factor == 1)


@pytest.mark.parametrize("method", ["central", "forward"])
def test_one_date_among_many_numbers(method):
    def f(x):
        return x[1:] @ x[1:] + 1e4 * np.cos((x[0] - 1.7e9) / 30 + 2)

    x = np.r_[1.7e9, np.ones(39)]
    assert_allclose(calculus.sharpness(f, x, method), -1e4 / 900 * np.cos(2), rtol=1e-4)
    slope = calculus.directional_derivative(f, x, np.ones(40), method)
    assert_allclose(slope, (78 - 1e4 / 30 * np.sin(2)) / 40**0.5, rtol=1e-3)
