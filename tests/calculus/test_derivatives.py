import math

import keras
import numpy as np
import pytest
import sympy
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

from keras_gd import calculus
from keras_gd.calculus import rows

SYMBOLS = sympy.symbols("a b c")
points = st.lists(st.floats(-1.5, 1.5), min_size=3, max_size=3)


def smooth(x, m):
    return m.sin(x[0] * x[1]) + m.exp(x[2] / 2) * x[0] ** 2 + x[1] * x[2] ** 3 + 2


def several(x, m):
    return [x[0] * x[1] + 1, m.sin(x[2]) + x[0], m.exp(x[1]), x[2] ** 2]


def exact(matrix, x):
    return np.array(matrix.subs(dict(zip(SYMBOLS, x, strict=True))), float)


def valley(x):
    return tf.reduce_sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def valley_hessian(x):
    diagonal = np.append(1200 * x[:-1] ** 2 - 400 * x[1:] + 2, 0) + np.append(0, np.full(len(x) - 1, 200))
    return np.diag(diagonal) + np.diag(-400 * x[:-1], 1) + np.diag(-400 * x[:-1], -1)


@pytest.mark.parametrize(
    ("method", "library", "tolerance"),
    [("autodiff", tf, 1e-10), ("forward", np, 1e-6), ("Central", np, 1e-8)],
)
@settings(max_examples=12)
@given(x=points)
def test_first_derivatives_agree_with_sympy(method, library, tolerance, x):
    expected = exact(sympy.Matrix([smooth(SYMBOLS, sympy)]).jacobian(SYMBOLS), x)[0]
    found = calculus.gradient(smooth, x, method, args=(library,))
    np.testing.assert_allclose(found, expected, rtol=tolerance, atol=tolerance)
    expected = exact(sympy.Matrix(several(SYMBOLS, sympy)).jacobian(SYMBOLS), x)
    found = calculus.jacobian(several, x, method, args=(library,))
    np.testing.assert_allclose(found, expected, rtol=tolerance, atol=tolerance)


@settings(max_examples=8)
@given(x=points)
def test_hessian_agrees_with_sympy(x):
    expression = smooth(SYMBOLS, sympy)
    expected, (f, gradient) = (
        exact(sympy.hessian(expression, SYMBOLS), x),
        calculus.from_sympy(expression, SYMBOLS),
    )
    np.testing.assert_allclose(calculus.hessian(smooth, x, args=(tf,)), expected, atol=1e-10)
    np.testing.assert_allclose(calculus.hessian(f, x, gradient), expected, atol=1e-8)
    np.testing.assert_allclose(calculus.hessian(f, x, "central"), expected, atol=1e-5)


def test_gradient_follows_python_control_flow_and_structure():
    def f(p):
        total = 0
        for _ in range(3):
            total += p["a"] ** 2 if p["a"] > 5 else p["a"]
        return total + tf.reduce_sum(p["b"])

    found = calculus.gradient(f, {"a": 7.5, "b": [1, 2]})
    assert found["a"] == 45 and found["b"].tolist() == [1, 1]
    assert calculus.hessian(f, {"a": 7.5, "b": [1, 2]}).tolist() == np.diag([6, 0, 0]).tolist()


@pytest.mark.parametrize("scale", [1e-8, 1e8])
def test_steps_follow_the_size_of_x(scale):
    x = scale * np.array([1.0, 2.0])
    np.testing.assert_allclose(calculus.jacobian(np.log, x, "central"), np.diag(1 / x), rtol=1e-6)
    found = calculus.hessian(lambda x: np.log(x).sum(), x, "central")
    np.testing.assert_allclose(found * scale**2, np.diag([-1, -0.25]), atol=1e-5)


@pytest.mark.parametrize("x", [1e-300, 1e-12, 1e-9, -1e-6, 1e-3])
def test_a_coordinate_that_is_only_near_zero(x):
    assert calculus.jacobian(lambda x: np.exp(x) - 1, x, "central") == pytest.approx(np.exp(x), abs=1e-8)
    assert calculus.hessian(np.sin, x, "central") == pytest.approx(-np.sin(x), abs=1e-6)
    for method in "central", np.sin:
        assert calculus.hessian(lambda x: 1 - np.cos(x), x, method) == pytest.approx(np.cos(x), abs=1e-6)


@pytest.mark.parametrize("n", [2, 30])
def test_curvature_that_autodiff_cannot_see_is_an_error(n):
    @tf.custom_gradient
    def cubes(x):
        return tf.reduce_sum(x**3), lambda upstream: upstream * 3 * x.numpy() ** 2

    for call in calculus.hessian, calculus.sharpness:
        with pytest.raises(ValueError, match="cannot differentiate f twice"):
            call(cubes, np.ones(n))
        for truly_flat in tf.abs, lambda x: x**3, lambda x: tf.nn.relu(x) ** 2:
            assert not np.any(call(lambda x, g: tf.reduce_sum(g(x)), np.zeros(n), args=truly_flat))


@pytest.mark.parametrize("centre", [0, 2000, 2459000])
@pytest.mark.parametrize("width", [0.3, 1e-3])
def test_steps_shrink_for_a_narrow_feature(centre, width):
    def f(x):
        return np.sum(np.log1p(((x - centre) / width) ** 2))

    x = np.full(40, centre + width / 2)
    z = (x[0] - centre) / width
    slope, curvature = 2 * z / (1 + z**2) / width, 2 * (1 - z**2) / (1 + z**2) ** 2 / width**2
    for method in "central", "forward":
        np.testing.assert_allclose(calculus.gradient(f, x[:2], method), slope, rtol=1e-3)
    np.testing.assert_allclose(calculus.jacobian(f, x[:2], "central"), slope, rtol=1e-5)
    np.testing.assert_allclose(np.diag(calculus.hessian(f, x[:2], "central")), curvature, rtol=1e-3)
    assert calculus.directional_derivative(f, x, np.ones(40), "central") == pytest.approx(
        40**0.5 * slope, 1e-2
    )


@pytest.mark.parametrize("x", [[1, 2], [1.3, 2.1], [0, 0]])
@pytest.mark.parametrize(
    "f",
    [
        lambda x: float(3 + np.sum(np.float32(x) ** 2) + np.sum(np.float32(x))),
        lambda x: np.sum((np.float32(x) + np.float32(0.3) + np.float64([0.2, 0.2])) ** 2),
    ],
)
def test_steps_follow_float32_behind_a_float64_result(f, x):
    slopes = 2 * np.array(x) + 1
    for method in "central", "forward":
        np.testing.assert_allclose(calculus.gradient(f, x, method), slopes, rtol=5e-3)
        np.testing.assert_allclose(calculus.jacobian(f, x, method), [slopes], rtol=5e-3)
    np.testing.assert_allclose(calculus.hessian(f, x, "central"), 2 * np.eye(2), atol=5e-3)
    assert calculus.check_gradient(f, lambda x: 2 * x + 1, x)
    assert not calculus.check_gradient(f, lambda x: 2 * x + 1.1, x)


def test_steps_follow_the_dtype_and_turn_at_an_edge():
    found = calculus.jacobian(np.sin, np.float32([1, 2]), "central")
    np.testing.assert_allclose(found, np.diag(np.cos([1, 2])), atol=1e-4)
    found = calculus.jacobian(lambda x: np.where(x <= 1, 3 * x, np.nan), [1.0], "forward")
    np.testing.assert_allclose(found, [[3]], rtol=1e-6)


@pytest.mark.checkered
@pytest.mark.parametrize("wrap", [lambda f: f, tf.function])
@pytest.mark.parametrize("n", [5, 40, 260])
def test_every_way_of_filling_the_matrix(n, wrap, monkeypatch):
    blocks, fill = [], rows._filled
    monkeypatch.setattr(rows, "_filled", lambda *given: blocks.append(given[2]) or fill(*given))
    monkeypatch.setattr(rows, "BLOCK", 100)
    f = wrap(valley)
    for x in np.random.default_rng(n).normal(size=(2, n)):
        np.testing.assert_allclose(calculus.hessian(f, x), valley_hessian(x), atol=1e-10)
    assert blocks == [87 if n == 260 else 1] * 2


def test_a_tf_function_is_vectorized_once_and_never_stale(monkeypatch):
    traces, vectorize = [], tf.vectorized_map
    monkeypatch.setattr(
        tf, "vectorized_map", lambda *given, **named: traces.append(1) or vectorize(*given, **named)
    )
    factor, x = tf.Variable(1.0, dtype="float64"), np.arange(210.0)
    f = tf.function(lambda x, data: factor * data * x**2)
    calculus.jacobian(f, x + 1, args=(np.ones(210),))
    factor.assign(3)
    np.testing.assert_allclose(calculus.jacobian(f, x, args=(np.ones(210),)), np.diag(6 * x))
    np.testing.assert_allclose(calculus.jacobian(f, x, args=(np.full(210, 2.0),)), np.diag(12 * x))
    assert len(traces) == 1


@pytest.mark.parametrize("n", [1, 4, 40])
def test_a_tf_function_that_comes_again_and_again(n):
    factor = tf.Variable(1.0, dtype="float64")
    f = tf.function(lambda x: factor * tf.reduce_sum(x**3))
    for call, x in enumerate(np.random.default_rng(n).normal(size=(rows.HABIT + 2, n))):
        factor.assign(call + 1)
        np.testing.assert_allclose(calculus.hessian(f, x), np.diag(6 * (call + 1) * x))
        np.testing.assert_allclose(calculus.jacobian(f, x), [3 * (call + 1) * x**2])


def test_blocks_do_not_shrink_for_gradients_that_are_never_computed(monkeypatch):
    blocks, fill, weights = [], rows._filled, tf.constant(np.random.default_rng(0).normal(size=(300, 300)))
    monkeypatch.setattr(rows, "_filled", lambda *given: blocks.append(given[2]) or fill(*given))
    jacobian = calculus.jacobian(tf.function(lambda x: tf.linalg.matvec(weights, x)), np.ones(300))
    np.testing.assert_allclose(jacobian, weights)
    assert blocks == [300]


def test_blocks_shrink_for_large_intermediate_results(monkeypatch):
    monkeypatch.setattr(rows, "LARGEST_TENSOR", 2500)
    blocks, fill = [], rows._filled
    monkeypatch.setattr(rows, "_filled", lambda *given: blocks.append(given[2]) or fill(*given))
    x = np.linspace(0, 1, 250)
    np.testing.assert_allclose(calculus.jacobian(tf.function(tf.sin), x), np.diag(np.cos(x)), atol=1e-12)
    assert blocks == [10]


def test_a_tall_jacobian_takes_a_pass_for_each_input():
    t = np.linspace(0, 1, 200_000)
    found = calculus.jacobian(lambda p: p[0] * tf.exp(p[1] * t), [2, -1])
    np.testing.assert_allclose(found, np.stack([np.exp(-t), 2 * t * np.exp(-t)], 1), atol=1e-12)


def test_a_custom_gradient_outside_tensorflow():
    @tf.custom_gradient
    def double(x):
        return 2 * x, lambda upstream: tf.constant(2 * upstream.numpy())

    t = np.arange(30.0)
    np.testing.assert_allclose(calculus.jacobian(lambda a: double(a * t) + a, 1), 2 * t[:, None] + 1)


@pytest.mark.parametrize("wrap", [lambda f: f, tf.function])
def test_a_models_variables(wrap):
    rng = np.random.default_rng(0)
    data, model = rng.normal(size=(30, 19)).astype("float32"), keras.Sequential([keras.layers.Dense(1)])
    model(data)
    before, variables = model.get_weights(), model.trainable_variables
    design = np.column_stack([data, np.ones(30)])
    loss, expected = wrap(lambda: tf.reduce_sum(model(data) ** 2)), 2 * design.T @ design
    np.testing.assert_allclose(calculus.hessian(loss, variables), expected, atol=1e-4)
    assert calculus.sharpness(loss, variables) == pytest.approx(np.linalg.eigvalsh(expected)[-1], rel=1e-5)
    for method in "autodiff", "central":
        found = calculus.jacobian(wrap(lambda: model(data)), variables, method)
        np.testing.assert_allclose(found, design, atol=1e-3)
    assert all(map(np.array_equal, before, model.get_weights()))


def test_embeddings_complex_numbers_and_linear_functions():
    table = tf.Variable([[1.0], [2.0], [3.0]])
    found = calculus.hessian(lambda: tf.reduce_sum(tf.gather(table, [0, 2, 2]) ** 2), table)
    assert found.tolist() == np.diag([2, 0, 4]).tolist()
    np.testing.assert_allclose(calculus.hessian(lambda z: tf.math.real(z * z), 1 + 2j), [[2, 0], [0, -2]])
    assert not calculus.hessian(tf.reduce_sum, np.ones(20)).any()


def test_a_failure_leaves_variables_alone():
    w = tf.Variable([1.0, 2.0])

    def f():
        if w[1] != 2:
            raise RuntimeError("moved")
        return tf.reduce_sum(w)

    for call in calculus.gradient, calculus.hessian, calculus.jacobian, calculus.sharpness:
        with pytest.raises(RuntimeError, match="moved"):
            call(f, w, "central")
        assert w.numpy().tolist() == [1, 2]


@pytest.mark.parametrize("length", [1e-200, 1, 1e200])
def test_a_direction_is_scaled_to_length_one(length):
    found = calculus.directional_derivative(lambda x: x[0] * x[1], [1, 2], [3 * length, 4 * length])
    assert found == pytest.approx(2)


def test_directions_in_a_structure_and_by_differences():
    for u in {"b": 4, "a": 3}, [3, 4]:
        found = calculus.directional_derivative(lambda p: p["a"] * p["b"], {"a": 1, "b": 2}, u)
        assert found == pytest.approx(2)
    x = np.linspace(0, 1, 10_000)
    found = calculus.directional_derivative(lambda x: np.sin(x).sum(), x, np.ones(10_000), "central")
    assert found == pytest.approx(np.cos(x).sum() / 100, rel=1e-8)


def test_a_gradient_from_pytorch():
    torch = pytest.importorskip("torch")

    def gradient(x):
        leaf = torch.tensor(x, requires_grad=True)
        return torch.autograd.grad((leaf**3).sum(), leaf)[0]

    assert calculus.gradient(lambda x: np.sum(x**3), [1, 2], gradient).tolist() == [3, 12]
    with pytest.raises(TypeError, match="TensorFlow only"):
        calculus.hessian(lambda: 0, [torch.ones(2, requires_grad=True)])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: calculus.gradient(tf.square, [1, 2]), "one number"),
        (lambda: calculus.hessian(tf.square, [1, 2]), "one number"),
        (lambda: calculus.gradient(tf.square, 1, "exact"), "`method` must be one of"),
        (lambda: calculus.jacobian(np.sin, [1, 2]), 'method="central"'),
        (lambda: calculus.jacobian(lambda x: tf.ones(3), [1, 2]), "does not depend on x"),
        (lambda: calculus.jacobian(lambda x: tf.complex(x, x), [1, 2]), "real numbers"),
        (lambda: calculus.directional_derivative(tf.reduce_sum, [1, 2], [0, 0]), "other than 0"),
        (lambda: calculus.directional_derivative(tf.reduce_sum, [1, 2], [1, 2, 3]), "2 numbers"),
        (lambda: calculus.directional_derivative(lambda p: p["a"], {"a": 1}, {"b": 1}), "structure of x"),
        (lambda: calculus.hessian(tf.reduce_sum, np.ones(10**6)), r"7,450\.6 GiB.*`sharpness`"),
        (lambda: calculus.jacobian(tf.square, np.ones(10**5)), "100,000 × 100,000"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()


@pytest.mark.parametrize("size", [3, 20])
def test_a_jacobian_through_py_function(size):
    x = np.arange(1.0, size + 1)
    matrix = calculus.jacobian(lambda x: tf.py_function(lambda y: y * y, [x], tf.float64), x)
    np.testing.assert_allclose(matrix, np.diag(2 * x))


def test_a_tf_function_whose_number_of_outputs_depends_on_x():
    f = tf.function(lambda x: x[x > 0] ** 2)
    for x in [[1.0, -2.0, -3.0]] * rows.HABIT + [[1.0, -2.0, 3.0]] * rows.HABIT:
        np.testing.assert_allclose(calculus.jacobian(f, x), np.diag(2 * np.array(x))[np.array(x) > 0])


@pytest.mark.parametrize("scale", [2.0, np.float64(2)], ids=["number", "tensor"])
def test_repeated_calls_of_a_tf_function_with_a_structure_and_a_default(scale):
    default = scale if type(scale) is float else tf.constant(scale)
    f = tf.function(lambda x, scale=default: scale * x["b"] * x["a"] ** 3)
    for a in 1.0, 2.0, 3.0, 4.0:
        expected = [[60 * a, 6 * a**2], [6 * a**2, 0]]
        np.testing.assert_allclose(calculus.hessian(f, {"b": 5.0, "a": a}), expected)


@pytest.mark.parametrize("log", [np.log, math.log])
def test_differences_at_a_small_standard_deviation(log):
    for s in np.logspace(-8, -5, 31):
        curvature = calculus.hessian(lambda x, s: log(x[0]) + (s / x[0]) ** 2 / 2, [s], "central", args=s)
        assert curvature * s**2 == pytest.approx(2, rel=1e-3)
        slopes = calculus.jacobian(lambda x: [log(x[0]), x[0]], [s], "central")
        assert slopes.ravel() == pytest.approx([1 / s, 1], rel=1e-5)
