"""Many starts at once."""

import math

import keras
import numpy as np
import pytest
import scipy.optimize
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from keras_gd import (
    GD,
    AutoGD,
    LineSearchGD,
    Momentum,
    Subgradient,
    minimize,
    minimize_many,
    random_starts,
    stop,
)
from keras_gd.solver import many
from tests.solver.problems import himmelblau

MINIMA = [(-3.779, -3.283), (-2.805, 3.131), (3.0, 2.0), (3.584, -1.848)]


def test_all_four_minima_of_himmelblau():
    found = minimize_many(himmelblau, random_starts([(-5, 5)] * 2, 200, seed=0))
    assert all(result.success and "vectorized" in result.ran for result in found.results)
    assert sorted({tuple(result.x.round(3)) for result in found.results}) == MINIMA
    assert "200 converged" in str(found)


@pytest.mark.checkered
@pytest.mark.parametrize("bounds", [None, [(-3, 3.2), (-4, 4)]])
@pytest.mark.parametrize("optimizer", [None, LineSearchGD(), Subgradient(), Momentum(0.02), AutoGD()])
def test_each_start_runs_as_it_would_alone(optimizer, bounds):
    starts = random_starts([(-5, 5)] * 2, 4, seed=1)
    rule = (
        stop.absolute_f(0.05, steps=2) & stop.relative_w(0.01)
        | stop.no_improvement(0.1, 25)
        | stop.max_iterations(40)
    )
    options = {"stop": rule, "bounds": bounds}
    for start, result in zip(
        starts, minimize_many(himmelblau, starts, optimizer, **options).results, strict=True
    ):
        alone = minimize(himmelblau, start, optimizer, **options)
        assert (result.status, result.nit) == (alone.status, alone.nit)
        assert_allclose(result.x, alone.x, rtol=1e-6)


def test_each_start_has_its_own_status():
    found = minimize_many(lambda x: (x**2 - 1) ** 2 + 0 * tf.sqrt(x + 20), [1.2, 10, 0, -30], GD(0.05))
    assert [result.status for result in found.results] == ["converged", "diverged", "stalled", "diverged"]
    assert found.best is found.results[0] and found.results[1].x == 10


def test_the_default_method_takes_only_some_starts_off_a_maximum():
    found = minimize_many(tf.cos, np.float32([0, 3]))
    assert_allclose([result.fun for result in found.results], -1)
    assert found.results[1].x == pytest.approx(np.pi)


def test_groups_give_the_same_results(monkeypatch):
    starts = random_starts([(-5, 5)] * 2, 5, seed=2)
    whole = minimize_many(himmelblau, starts)
    monkeypatch.setattr(many, "GROUP_NUMBERS", 3000)
    grouped = minimize_many(himmelblau, starts)
    assert "2 starts" in grouped.results[0].ran
    assert_allclose([r.x for r in grouped.results], [r.x for r in whole.results])


def wells(x):
    if x > 0:
        return (x - 1) ** 2
    return (x + 1) ** 2 - 1


@pytest.mark.parametrize(
    "options", [{}, {"gradient": "central"}, {"optimizer": keras.optimizers.SGD(0.2)}, {"trace": True}]
)
def test_what_cannot_be_vectorized_still_works(options):
    found = minimize_many(wells, [3, -3], **options)
    assert_allclose([result.x for result in found.results], [1, -1], rtol=1e-6)
    assert found.best is found.results[1] and (found.best.trace is not None) == ("trace" in options)


def test_starts_that_are_structures():
    found = minimize_many(
        lambda p, c: himmelblau([p["x"], p["y"]]) + c, [{"x": 4, "y": 3}, {"x": -4, "y": -4}], args=1
    )
    assert [(round(r.x["x"], 3), round(r.x["y"], 3)) for r in found.results] == [MINIMA[2], MINIMA[0]]


def test_ctrl_c_keeps_the_finished_starts():
    def f(x):
        if x == 7:
            raise KeyboardInterrupt
        return (x - 1) ** 2

    found = minimize_many(f, [0, 7, 3], gradient="central")
    assert [result.status for result in found.results] == ["converged", "interrupted", "interrupted"]


@pytest.mark.parametrize(
    "starts", [3, [], [[1, 2], [3]], [[0, 0], [1, np.nan]], [tf.Variable([1.0, 2.0])], "ab"]
)
def test_bad_starts(starts):
    with pytest.raises((TypeError, ValueError), match="`starts` must"):
        minimize_many(himmelblau, starts)


@given(
    st.lists(st.tuples(st.floats(-1e6, 1e6), st.floats(0, 1e3)), min_size=1, max_size=4), st.integers(0, 99)
)
def test_random_starts_lie_within_the_bounds_and_follow_the_seed(spans, seed):
    bounds = np.array([(lower, lower + width) for lower, width in spans])
    starts = random_starts(list(map(tuple, bounds.tolist())), 20.0, seed)
    assert starts.shape == (20, len(spans)) and np.all((bounds[:, 0] <= starts) & (starts <= bounds[:, 1]))
    assert_array_equal(starts, random_starts(scipy.optimize.Bounds(*bounds.T), 20, seed))


@pytest.mark.parametrize("bounds", [[(0, None)], [(1, 0)], [(0, 1, 2)], None, 5])
def test_random_starts_need_finite_pairs(bounds):
    with pytest.raises(ValueError, match="finite"):
        random_starts(bounds, 3)


def test_random_starts_between_two_sides():
    as_pairs = random_starts([(0, 1), (10, 20), (3, 4)], 5, seed=0)
    np.testing.assert_array_equal(random_starts(([0, 10, 3], [1, 20, 4]), 5, seed=0), as_pairs)


def test_random_starts_in_the_structure_of_a_dict():
    bounds = {"b": (10, 11), "a": [(0, 1), (-1, 0)]}
    starts = random_starts(bounds, 5, seed=0)
    assert len({start["b"] for start in starts}) == 5
    assert all(10 <= start["b"] <= 11 and start["a"][0] > 0 > start["a"][1] for start in starts)
    best = minimize_many(lambda p: p["b"] + p["a"][0] - p["a"][1], starts, bounds=bounds).best
    assert best.fun == 10


def test_starts_in_turn_count_every_call():
    calls = []
    many = minimize_many(
        lambda x: calls.append(x) or np.sum((x - 1) ** 2), [[0, 2], [3, 2]], gradient="central"
    )
    assert sum(result.nfev for result in many.results) == len(calls)


@pytest.mark.parametrize(("lower", "shape"), [(np.zeros((3, 2)), (3, 2)), (0, (3,)), (0, (2,))])
def test_random_starts_between_arrays(lower, shape):
    upper = np.arange(1, np.prod(shape) + 1).reshape(shape)
    starts = random_starts((lower, upper), 200, seed=0)
    assert_allclose(starts.max(0), upper, rtol=0.05)


def test_an_error_names_its_start():
    with pytest.raises(ValueError, match=r"domain|positive") as error:
        minimize_many(lambda x: x - math.log(x), [2, -1], gradient="central")
    assert "starts[1]" in error.value.__notes__[0]


def test_a_first_start_on_a_plateau_has_its_own_status():
    many = minimize_many(lambda x: -np.exp(-100 * (x - 3) ** 2), [-5, 2.95], gradient="central")
    assert [result.status for result in many.results] == ["stalled", "converged"]
    assert many.best.x == pytest.approx(3)
