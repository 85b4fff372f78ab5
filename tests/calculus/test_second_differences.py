"""Hessians of the kind that standard errors come from, against their closed forms."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.special import gammaln, polygamma

from keras_gd import calculus


@given(st.floats(1, 1e4), st.floats(1e-3, 10))
def test_a_narrow_symmetric_minimum_far_from_zero(place, width):
    u = np.tan(np.linspace(-1.5, 1.5, 41))
    data = place + width * u
    found = calculus.hessian(lambda x: np.log1p(((data - x) / width) ** 2).sum(), place, "central")
    assert_allclose(found, np.sum(2 * (1 - u**2) / (1 + u**2) ** 2) / width**2, rtol=1e-5)


def test_the_inverse_for_a_regression_on_the_year():
    design = np.c_[np.ones(11), np.arange(2010, 2021)]
    best = np.array([-98.9, 0.05])
    counts = np.exp(design @ best)
    found = calculus.hessian(lambda p: np.sum(np.exp(design @ p) - counts * (design @ p)), best, "central")
    assert_allclose(np.linalg.inv(found), np.linalg.inv(design.T * counts @ design), rtol=2e-3)


def test_a_number_that_is_tiny_by_nature():
    volts = np.linspace(0.4, 0.7, 30)
    shape = np.exp(30 * volts)

    def f(p):
        return np.sum((p[0] * np.exp(p[1] * volts) - 1e-12 * shape) ** 2) / 2

    slopes = np.c_[shape, 1e-12 * volts * shape]
    assert_allclose(calculus.hessian(f, [1e-12, 30], "central"), slopes.T @ slopes, rtol=1e-8)


@pytest.mark.parametrize("place", [1, 1e4])
def test_a_kink_nearby_adds_no_curvature(place):
    found = calculus.hessian(lambda x: (x - place) ** 2 + abs(x - place - 1e-3), place, "central")
    assert_allclose(found, 2, rtol=1e-5)


def test_noise_does_not_draw_the_step_down():
    found = calculus.hessian(lambda x: np.cosh(x) + 1e-10 * np.sin(1e13 * x), 0.7, "central")
    assert_allclose(found, np.cosh(0.7), rtol=1e-3)


@pytest.mark.parametrize("shape", [30, 175, 1200])
def test_terms_that_cancel_in_float32(shape):
    mean_log, mean = np.float32(np.log(shape / 3)), np.float32(shape / 3)

    def f(x):
        return gammaln(x[0]) - x[0] * np.log(x[1]) - (x[0] - 1) * mean_log + x[1] * mean

    expected = [[polygamma(1, shape), -1 / 3], [-1 / 3, shape / 9]]
    assert_allclose(calculus.hessian(f, np.float32([shape, 3]), "central"), expected, rtol=0.02)


def test_a_number_at_zero_on_the_scale_of_the_others():
    found = calculus.hessian(lambda x: -4e14 / np.linalg.norm(x), [7e6, 0, 0], "central")
    assert_allclose(found * 7e6**3 / 4e14, np.diag([-2, 1, 1]), atol=1e-4)


def test_a_weak_curvature_does_not_lengthen_the_step_across_a_narrow_feature():
    def f(x):
        return 5 + x[0] * np.tanh((x[1] - 1e6) / 30) + 1e-12 * (x[1] - 1e6) ** 2

    assert_allclose(calculus.hessian(f, [2, 1e6], "central"), [[0, 1 / 30], [1 / 30, 0]], atol=1e-7)
