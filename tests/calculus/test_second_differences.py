"""Hessians of the kind that standard errors come from, against their closed forms."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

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
