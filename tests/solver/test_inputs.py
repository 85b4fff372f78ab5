"""Starts, functions and variables as users write them."""

import collections
import inspect
import math

import keras
import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal

from keras_gd import GD, LBFGS, AdaptiveGD, minimize, stop
from tests.solver.problems import START, regression, rosenbrock

Pair = collections.namedtuple("Pair", "b a")


def squares(x):
    return sum(tf.cast(tf.reduce_sum((leaf - 4) ** 2), "float64") for leaf in tf.nest.flatten(x))


@pytest.mark.parametrize(
    ("start", "shape", "dtype"),
    [
        (0, (), "float64"),
        (0.0, (), "float64"),
        ([0.0], (1,), "float64"),
        ((0, 1), (2,), "float64"),
        ([[0, 1], [2, 3.0]], (2, 2), "float64"),
        (np.zeros(3, int), (3,), "float64"),
        (np.float32(0), (), "float32"),
        (tf.zeros((2, 1)), (2, 1), "float32"),
    ],
)
def test_the_answer_has_the_shape_and_dtype_of_the_start(start, shape, dtype):
    result = minimize(squares, start)
    assert result.success
    assert (result.x.shape, result.x.dtype, result.jac.shape) == (shape, dtype, shape)
    assert_allclose(result.x, 4, rtol=1e-6)


def test_a_structure_comes_back_as_it_went_in():
    result = minimize(
        squares, {"w": [0, 1], "inner": Pair(np.zeros((2, 2), "float32"), 7), "ragged": [[1], [2, 3]]}
    )
    assert isinstance(result.x["inner"], Pair)
    assert (result.x["inner"].b.dtype, result.x["w"].dtype) == ("float32", "float64")
    assert [part.shape for part in result.x["ragged"]] == [(1,), (2,)]
    assert_allclose(np.concatenate([np.ravel(leaf) for leaf in tf.nest.flatten(result.x)]), 4, rtol=1e-5)


@pytest.mark.parametrize("start", [0, [0.0], np.zeros(1)])
def test_float32_constants_make_x_float32(start):
    result = minimize(lambda x: (x - tf.constant(4.0)) ** 2, start)
    assert result.success and result.x.dtype == "float32"
    assert_allclose(result.x, 4, rtol=1e-6)


@pytest.mark.parametrize("optimizer", [None, GD(0.25), AdaptiveGD(0.1)])
def test_a_complex_start(optimizer):
    result = minimize(lambda z: tf.abs(z - (1 + 3j)) ** 2, 0j, optimizer)
    assert result.success
    assert_allclose(result.x, 1 + 3j, rtol=1e-6)


def branching(x):
    total = 0 * x
    if x > 5:
        for _ in range(3):
            total += x * x
    else:
        total = 4 * x
    return total


def test_python_control_flow_with_and_without_a_source_file(caplog):
    at_the_prompt = {}
    exec(inspect.getsource(branching), at_the_prompt)
    for f, way in (branching, "traced"), (at_the_prompt["branching"], "eagerly"):
        result = minimize(f, 7.5, stop=stop.max_iterations(0))
        assert (result.jac, result.fun) == (45, 168.75) and way in result.ran
        assert minimize(f, 7.5, GD(0.1), stop=stop.max_iterations(2)).x == pytest.approx(7.5 - 4.5 - 0.4)
    assert not caplog.records


def test_unpacking_x_does_not_prevent_tracing():
    def f(p):
        a, b = p
        return (a - 1) ** 2 + (b - 2) ** 2

    assert "traced" in minimize(f, [0, 0]).ran


@pytest.mark.parametrize("args", [(3.0,), 3.0, np.array(3.0)])
def test_args(args):
    assert minimize(lambda x, c: (x - c) ** 2, 0, args=args).x == pytest.approx(3)


def test_a_function_with_python_state_is_not_frozen():
    targets = iter(range(1000))
    result = minimize(lambda x: (x - next(targets)) ** 2, 0, GD(0.5), stop=stop.max_iterations(20))
    assert result.x >= 20 and "eagerly" in result.ran


@pytest.mark.parametrize("name", ["L-BFGS", "lbfgs", "L-BFGS-B"])
def test_a_method_by_name(name):
    assert_array_equal(minimize(rosenbrock, START, name).x, minimize(rosenbrock, START, LBFGS(50.0)).x)


def linear_model():
    a, b = (array.astype("float32") for array in regression(0, 30, 3))
    model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(1)])
    return a, b, model, lambda: tf.reduce_mean((model(a)[:, 0] - b) ** 2)


@pytest.mark.parametrize("optimizer", [None, GD(0.2), keras.optimizers.SGD(0.2)])
def test_a_model_holds_the_least_squares_fit(optimizer):
    a, b, model, loss = linear_model()
    result = minimize(loss, model.trainable_variables, optimizer)
    expected = np.linalg.lstsq(np.c_[a, np.ones(30)], b, rcond=None)[0]
    assert result.success
    assert_allclose(np.concatenate([w.ravel() for w in model.get_weights()]), expected, atol=3e-3)
    assert_array_equal(result.x[0], model.get_weights()[0])


def test_only_the_listed_variables_change():
    a, b, model, loss = linear_model()
    kernel = model.get_weights()[0]
    minimize(loss, [model.layers[0].bias])
    assert_array_equal(model.get_weights()[0], kernel)
    assert_allclose(model.get_weights()[1], np.mean(b - a @ kernel[:, 0]), atol=1e-4)


def test_keras_and_tensorflow_variables_together_with_a_sparse_and_an_absent_gradient():
    table, free, unused = (
        keras.Variable(np.zeros((3, 2), "float32")),
        tf.Variable(np.float64(0)),
        tf.Variable(5.0),
    )

    def f():
        return tf.cast(tf.reduce_sum((tf.gather(table, [0, 2, 2]) - 1) ** 2), "float64") + (free - 2) ** 2

    assert minimize(f, {"table": table, "rest": [free, unused]}).success
    assert_allclose(table.numpy(), [[1, 1], [0, 0], [1, 1]], atol=1e-5)
    assert (free.numpy(), unused.numpy()) == (pytest.approx(2, abs=1e-4), 5)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_half_precision_variables(dtype):
    w = tf.Variable(tf.zeros(2, dtype))
    result = minimize(lambda: tf.reduce_sum((w - 4) ** 2), w, bounds=(None, 4.1))
    assert result.success
    assert_allclose(w.numpy().astype(float), 4, rtol=1e-2)


def test_a_constraint_is_followed_or_refused():
    w = tf.Variable([1.0, 1.0], constraint=lambda value: tf.maximum(value, 0))

    def f():
        return tf.reduce_sum((w - [-1.0, 2.0]) ** 2)

    with pytest.raises(ValueError, match=r"constraint.*bounds"):
        minimize(f, w)
    assert minimize(f, w, GD(0.1)).success
    assert_allclose(w.numpy(), [0, 2], atol=2e-3)


@pytest.mark.parametrize(
    ("f", "start", "options", "error", "text"),
    [
        (tf.constant(1.0), 0, {}, TypeError, "`f` must be a function"),
        (lambda x: x**2, [1, 2], {}, ValueError, r"one number.*\(2,\).*sum"),
        (lambda x: (x**2, 2 * x), 1, {}, TypeError, "one real number"),
        (lambda x: None, 1, {}, TypeError, "one real number"),
        (lambda x: tf.constant(1.0), 1, {}, ValueError, "does not depend on x"),
        (lambda x: 1.0, 1, {}, TypeError, "does not depend on x"),
        (lambda x: 1.0, 1, {"gradient": "central"}, ValueError, "does not depend on x"),
        (lambda x: np.sum(np.square(x)), [1, 2], {}, TypeError, 'gradient="central"'),
        (squares, [1, math.nan], {}, ValueError, "`x0` must be finite"),
        (squares, [], {}, ValueError, "at least one number"),
        (squares, {}, {}, ValueError, "at least one number"),
        (squares, "1", {}, TypeError, "`x0` must be a number"),
        (squares, [tf.Variable(1.0), 2.0], {}, TypeError, "only variables or only values"),
        (squares, tf.Variable(1), {}, ValueError, "must be a float"),
        (squares, 0, {"optimizer": GD}, TypeError, "`optimizer` must be"),
        (squares, 0, {"optimizer": "newton"}, ValueError, "`optimizer` must be"),
        (squares, 0, {"stop": 1e-6}, TypeError, "`stop` must be a rule"),
        (squares, 0, {"gradient": "backward"}, ValueError, "'central'"),
        (squares, [0, 0], {"gradient": lambda x: [1, 2, 3]}, ValueError, "`gradient` must return"),
        (squares, 0, {"callback": 1}, TypeError, "`callback` must be"),
        (squares, 0, {"trace": "yes"}, ValueError, "`trace` must be"),
        (squares, 0, {"progress": "often"}, ValueError, "`progress` must be"),
        (squares, 0, {"log_dir": 3}, ValueError, "`log_dir` must be"),
    ],
)
def test_bad_input_names_the_cause(f, start, options, error, text):
    with pytest.raises(error, match=text):
        minimize(f, start, **options)


def test_a_bad_memory():
    with pytest.raises(ValueError, match="memory=0"):
        LBFGS(0)


@pytest.mark.parametrize("call", [1, 12])
def test_an_exception_in_f_keeps_its_traceback_and_the_variables(call):
    w, values = tf.Variable(START), []

    def failing():
        values.append(w.numpy())
        if len(values) == call:
            raise KeyError("mine")
        return rosenbrock(w)

    with pytest.raises(KeyError, match="mine") as caught:
        minimize(failing, w)
    assert caught.traceback[-1].name == "failing"
    assert_array_equal(w.numpy(), np.float32(START))


def test_another_backends_variables_are_refused(monkeypatch):
    w = keras.Variable(1.0)
    monkeypatch.setattr(keras.backend, "backend", lambda: "jax")
    with pytest.raises(TypeError, match="KERAS_BACKEND=tensorflow"):
        minimize(lambda: w**2, w)


@pytest.mark.parametrize(
    "f", [lambda w: w @ w, lambda w: tf.reduce_sum(np.eye(2) @ w), lambda w: w.T[0], lambda w: w.sum()]
)
def test_numpys_habits_on_tensors_are_explained(f):
    with pytest.raises(TypeError, match=r'f gets tensors.*gradient="central"'):
        minimize(f, [1, 2])


def test_an_f_that_expects_its_variables_as_x():
    with pytest.raises(TypeError, match="f is called without x"):
        minimize(lambda w: w**2, tf.Variable(1.0))


def test_a_list_as_args_is_named():
    with pytest.raises(TypeError, match="Only a tuple as `args`"):
        minimize(lambda x, a, b: (a * x - b) ** 2, 1, args=[1, 2])


def test_a_part_in_numpy_is_named_from_a_far_start():
    assert "NumPy" in minimize(lambda x: (x[0] - 1) ** 2 + np.sin(x[1]), [1000, 1]).message
