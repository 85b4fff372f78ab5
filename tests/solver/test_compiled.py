"""Long runs: compiled, equal to Python's, reused, and never stale."""

import gc
import os
import signal
import threading
import tracemalloc
import weakref

import keras
import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal

from keras_gd import GD, LBFGS, AutoGD, LineSearchGD, Momentum, Subgradient, minimize, stop
from keras_gd.solver.drivers import compiled, solo
from tests.solver.problems import START, rosenbrock

LONG = stop.max_iterations(1000)


@pytest.fixture
def compiles(monkeypatch):
    """Gains an entry whenever a loop is traced."""
    traces, chunk = [], compiled._chunk
    monkeypatch.setattr(compiled, "_chunk", lambda *arguments: traces.append(1) or chunk(*arguments))
    return traces


def test_a_short_run_is_not_compiled(compiles):
    assert minimize(rosenbrock, START).ran == "from Python, with f traced" and not compiles


EVERY_RULE = (
    (
        stop.absolute_w(1e-30)
        | stop.relative_w(1e-30)
        | stop.absolute_f(1e-30) & stop.relative_f(1e-30, steps=2)
    )
    | stop.no_improvement(1e-30, steps=90)
    | stop.gradient_norm(1e-30)
)


@pytest.mark.parametrize(
    ("optimizer", "bounds"),
    [
        pytest.param(LBFGS(3), None, marks=pytest.mark.slow),
        (LBFGS(), [(None, 0.5), (0, None)]),
        (LineSearchGD(), None),
        pytest.param(Subgradient(), None, marks=pytest.mark.slow),
        (Momentum(0.003, nesterov=True), (-1.1, 1.02)),
        (AutoGD(keras.optimizers.schedules.CosineDecay(1.0, 20)), None),
        (keras.optimizers.Adam(0.01), (-1.15, 1.02)),
    ],
)
def test_compiled_steps_equal_pythons(monkeypatch, optimizer, bounds):
    options = {"stop": EVERY_RULE | stop.max_iterations(12), "bounds": bounds, "trace": True}
    expected = minimize(rosenbrock, START, optimizer, **options)
    monkeypatch.setattr(solo, "TICKS_WORTH_COMPILING", dict.fromkeys(solo.TICKS_WORTH_COMPILING, 0))
    result = minimize(rosenbrock, START, optimizer, **options)
    assert "compiled" in result.ran and "compiled" not in expected.ran
    assert (result.nit, result.nfev, result.checks) == (expected.nit, expected.nfev, expected.checks)
    assert_allclose(result.trace.x, expected.trace.x, rtol=1e-6)
    assert_allclose(result.trace.gradient_norm, expected.trace.gradient_norm, rtol=1e-5)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_rule_ends_a_compiled_run_at_the_right_update(dtype):
    result = minimize(lambda x: x**2 / 2, np.ones((), dtype), GD(0.01), stop=stop.gradient_norm(1e-4))
    assert result.success and "compiled" in result.ran
    assert result.nit == np.ceil(np.log(1e-4) / np.log(0.99))


def test_the_best_point_of_a_compiled_divergence_is_found_again():
    result = minimize(lambda x: x[0] ** 2 / 2000 + x[1] ** 2, [1, 1e-4], GD(1.002))
    steps = np.arange(result.nit)[:, None]
    path = np.array([1, 1e-4]) * np.array([1 - 1.002 / 1000, 1 - 2.004]) ** steps
    best = np.argmin(path**2 @ [1 / 2000, 1])
    assert result.status == "diverged" and "compiled" in result.ran and best > 700
    assert_allclose(result.x, path[best], rtol=1e-9)


def test_a_nan_gradient_in_a_compiled_run_is_named():
    result = minimize(lambda x: x + 0 * tf.sqrt(abs(x)), 800, GD(1), stop=LONG)
    assert (result.status, result.x) == ("diverged", 0)
    assert "compiled" in result.ran and "gradient is not finite" in result.message


def test_one_program_serves_other_rates_budgets_starts_and_variables(compiles):
    def solve(rate, updates, start, target):
        w, c = tf.Variable(np.float64(start)), tf.Variable(np.float64(target))
        minimize(lambda: 0.5 * (w - c) ** 2, w, GD(rate), stop=stop.max_iterations(updates))
        assert w.numpy() == pytest.approx(target + (start - target) * (1 - rate) ** updates)

    solve(1e-3, 1000, 0, 1)
    solve(2e-3, 700, 5, -2)
    assert len(compiles) == 1


@pytest.mark.parametrize("optimizer", [keras.optimizers.Adam(), Momentum(clipnorm=1)])
def test_an_optimizer_that_goes_through_apply_is_recognized_again(compiles, optimizer):
    first, second = (minimize(lambda x: (x - 7) ** 4, 0, optimizer, stop=LONG) for _ in range(2))
    assert "compiled" in second.ran and first.x == second.x and len(compiles) == 1


def test_a_function_with_inner_functions_is_recognized_again(compiles):
    for _ in range(2):
        result = minimize(lambda x: tf.cond(x > 0, lambda: x**2, lambda: x**4), 1, GD(1e-3), stop=LONG)
    assert "compiled" in result.ran and len(compiles) == 1


@pytest.mark.parametrize("options", [{}, {"optimizer": GD(0.1), "stop": LONG}])
def test_a_changed_closure_gives_the_new_answer(options):
    target, held = np.zeros(200), {}

    def f(x):
        return tf.reduce_sum((x - target) ** 2 + (x - held["tensor"]) ** 2)

    for value, other in (1, 1), (3, 1), (3, 5):
        target[:], held["tensor"] = value, tf.fill([200], np.float64(other))
        assert_allclose(minimize(f, np.zeros(200), **options).x, (value + other) / 2)


def test_equal_calls_give_equal_results():
    optimizer = Momentum(0.01)
    first, second = (minimize(rosenbrock, START, optimizer) for _ in range(2))
    assert first.success and "compiled" in first.ran and str(first) == str(second)
    assert_array_equal(first.x, second.x)


def test_an_f_that_xla_cannot_compile_still_works():
    def f(x):
        return (x - tf.strings.to_number(tf.strings.as_string(0 * tf.stop_gradient(x) + 3), tf.float64)) ** 2

    result = minimize(f, 0, GD(0.1), stop=LONG)
    assert result.x == pytest.approx(3) and "XLA cannot compile" in result.ran


def test_an_assertion_in_f_is_never_compiled_away():
    def f(x):
        tf.debugging.assert_greater(x, np.float64(0), "too far")
        return x + 0

    with pytest.raises(tf.errors.InvalidArgumentError, match="too far"):
        minimize(f, 800, GD(1), stop=LONG)


def test_ctrl_c_ends_a_compiled_run_with_the_best_point(monkeypatch):
    advance, timer = compiled.Compiled.advance, threading.Timer(0.05, os.kill, [os.getpid(), signal.SIGINT])

    def arming(*arguments):
        chunk = advance(*arguments)
        if timer.ident is None:
            timer.start()
        return chunk

    monkeypatch.setattr(compiled.Compiled, "advance", arming)
    previous, w = signal.signal(signal.SIGINT, signal.default_int_handler), tf.Variable(np.float64(1))
    try:
        result = minimize(lambda: w**2, w, GD(1e-12), stop=stop.max_iterations(1e12))
    finally:
        signal.signal(signal.SIGINT, previous)
    assert result.status == "interrupted" and "Ctrl-C" in result.message
    assert w.numpy() == result.x < 1 and result.fun == pytest.approx(result.x**2, rel=1e-14)


def test_solves_with_changing_data_keep_no_memory():
    def solve(count):
        for _ in range(count):
            data = random.normal(size=2000)
            minimize(lambda x, data=data: tf.reduce_sum((x - data) ** 2), 0)
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    random = np.random.default_rng(0)
    tracemalloc.start()
    try:
        before, after = solve(20), solve(20)
    finally:
        tracemalloc.stop()
    assert after - before < 200_000


def test_a_kept_program_does_not_keep_the_users_data():
    def solve():
        data = tf.fill([301], np.float64(2))
        minimize(lambda x: tf.reduce_mean((x - data) ** 2), 0, GD(0.1), stop=LONG)
        return weakref.ref(data)

    reference = solve()
    gc.collect()
    assert reference() is None
