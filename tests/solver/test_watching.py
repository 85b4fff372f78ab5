"""The trace, the callback, the log and the progress bar."""

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from keras_gd import GD, minimize, stop
from keras_gd.solver.drivers import watchers
from tests.solver.problems import START, rosenbrock


def test_a_trace_has_the_start_and_each_update_in_the_structure_of_x():
    result = minimize(lambda p: rosenbrock([p["a"], p["b"]]), {"a": -1.2, "b": 1}, trace=True)
    trace = result.trace
    assert_array_equal(trace.iterations, np.arange(result.nit + 1))
    assert (trace.x["a"][0], trace.x["a"][-1]) == (-1.2, result.x["a"])
    assert_allclose(trace.fun, rosenbrock([trace.x["a"], trace.x["b"]]), atol=1e-15)
    assert minimize(rosenbrock, START).trace is None


@pytest.mark.parametrize("updates", [101, 5001])
def test_a_long_path_is_thinned_and_keeps_its_ends(monkeypatch, updates):
    monkeypatch.setattr(watchers, "PATH_NUMBERS", 60)
    trace = minimize(tf.nn.l2_loss, np.ones(3), GD(1e-3), stop=stop.max_iterations(updates), trace=True).trace
    assert 10 <= len(trace.x) <= 21 and (trace.iterations[0], trace.iterations[-1]) == (0, updates)
    assert_allclose(trace.x[:, 0], 0.999**trace.iterations)
    assert_allclose(trace.fun, 1.5 * 0.999 ** (2 * np.arange(updates + 1)))


def test_the_callback_sees_each_update_and_the_variables_hold_it():
    w, seen = tf.Variable(1.0), []
    minimize(
        lambda: w**2,
        w,
        GD(0.25),
        stop=stop.max_iterations(2),
        callback=lambda i: seen.append((*i, w.numpy())),
    )
    assert seen == [(0.5, 0.25, 1, 1, 0.5), (0.25, 0.0625, 0.5, 2, 0.25)]


def raising(error):
    def callback(iterate):
        if iterate.nit == 3:
            raise error
        return 17  # As `file.write` would.

    return callback


@pytest.mark.parametrize(
    "callback", [lambda i: i.nit == 3, raising(StopIteration), raising(KeyboardInterrupt)]
)
def test_the_callback_ends_a_run(callback):
    result = minimize(rosenbrock, START, callback=callback, trace=True)
    assert (result.status, result.nit, len(result.trace)) == ("interrupted", 3, 4)
    assert result.fun == result.trace.fun[-1]


def test_an_error_in_the_callback_leaves_the_variables():
    w = tf.Variable(START)
    with pytest.raises(ZeroDivisionError):
        minimize(lambda: rosenbrock(w), w, callback=raising(ZeroDivisionError))
    assert_array_equal(w.numpy(), np.float32(START))


def test_the_log_of_a_compiled_run(tmp_path):
    w = tf.Variable(np.array([3.0, 4.0]), name="w")
    result = minimize(lambda: tf.nn.l2_loss(w), w, GD(1e-3), stop=stop.max_iterations(1234), log_dir=tmp_path)
    log = EventAccumulator(str(tmp_path)).Reload()
    assert "compiled" in result.ran
    assert set(log.Tags()["scalars"]) == {
        "f",
        "gradient_norm/global",
        "gradient_norm/w",
        "update_ratio/w",
        "learning_rate",
    }
    steps, norms = np.array([(event.step, event.value) for event in log.Scalars("gradient_norm/global")]).T
    assert steps.tolist() == [*range(1, 100), *range(100, 1000, 10), 1000, 1100, 1200]
    assert_allclose(norms, 5 * 0.999 ** (steps - 1), rtol=1e-6)
    assert_allclose([event.value for event in log.Scalars("update_ratio/w")], 1e-3, rtol=1e-6)
    assert (log.Scalars("f")[-1].step, log.Scalars("f")[-1].value) == (1234, pytest.approx(result.fun))


@pytest.mark.parametrize(("progress", "shown"), [(True, True), (False, False), ("auto", False)])
def test_the_progress_bar(capsys, progress, shown):
    minimize(rosenbrock, START, GD(1e-3), stop=stop.max_iterations(7), progress=progress)
    assert ("7/7" in capsys.readouterr().err) == shown


def test_a_move_away_from_zero_is_logged_as_the_whole_weight(tmp_path):
    minimize(lambda x: (x - 1) ** 2, 0, GD(0.1), stop=stop.max_iterations(2), log_dir=tmp_path)
    ratios = EventAccumulator(str(tmp_path)).Reload().Scalars("update_ratio/x")
    assert_allclose([event.value for event in ratios], [1, 0.16 / 0.2], rtol=1e-6)
