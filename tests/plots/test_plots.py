import math
import sys

import keras
import numpy as np
import pytest
import tensorflow as tf
from matplotlib import pyplot
from matplotlib.quiver import Quiver

from keras_gd import GD, AdaptiveGD, Momentum, minimize, plots, stop
from keras_gd.plots import surface

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "error::UserWarning")


@pytest.fixture(autouse=True)
def coarse_grid(monkeypatch):
    monkeypatch.setattr(surface, "GRID", 41)


def bowl(x, shift=0.0):
    return x[0] ** 2 + 5 * x[1] ** 2 + shift


def run(rate, f=bowl, x0=(3, 1), **options):
    return minimize(f, x0, GD(rate), stop=stop.max_iterations(60), trace=True, **options)


def labels(ax):
    ax.figure.canvas.draw()
    return [text.get_text() for text in ax.get_legend().get_texts()]


def verdicts(*arguments, **options):
    return [label.split(": ")[1] for label in labels(plots.learning_rates(*arguments, **options))]


def runs_of(ax):
    return [line for line in ax.lines if line.get_gid() == "run"]


@pytest.mark.parametrize("stretch", [1, 3, 1e4])
def test_arrows_are_at_right_angles_to_the_curves_on_the_page(stretch):
    ax = plots.level_curves(lambda x: bowl([x[0], x[1] / stretch]), limits=[(-2, 2), (-stretch, stretch)])
    ax.figure.canvas.draw()
    (arrows,) = (drawn for drawn in ax.collections if isinstance(drawn, Quiver))
    feet, directions = arrows.get_offsets(), np.column_stack([arrows.U, arrows.V])
    gradients = feet * [2, 10 / stretch**2]
    pixels = np.diff(ax.transData.transform([[0, 0], [1, 1]]), axis=0)
    tangents = gradients[:, ::-1] * [-1, 1] * pixels
    assert len(feet) >= 8 and arrows.angles == "uv"
    assert abs(np.sum(tangents * directions, 1) / np.linalg.norm(tangents, axis=1)).max() < 1e-3
    assert (np.sum(gradients * directions, 1) > 0).all()


def test_paths_from_results_and_arrays():
    result, ax = run(0.05), pyplot.subplots()[1]
    assert plots.level_curves(bowl, [result, [[0, 1], [1, 0]]], ax=ax) is ax
    first, second = runs_of(ax)
    np.testing.assert_allclose(first.get_xydata(), [3, 1] * np.array([0.9, 0.5]) ** np.arange(61)[:, None])
    assert second.get_xydata().tolist() == [[0, 1], [1, 0]] and first.get_color() != second.get_color()


@pytest.mark.parametrize("shift", [0.0, -40.0])
@pytest.mark.parametrize("rate", [0.3, 1e150])
def test_a_diverging_run_does_not_flatten_the_others(rate, shift):
    runs = {"good": run(0.05, args=shift), "bad": run(rate, args=shift)}
    ax = plots.level_curves(bowl, runs, args=shift)
    assert labels(ax)[1:] == ["good", "bad (diverges)"] and np.ptp(ax.get_ylim()) < 15
    ax = plots.convergence(runs)
    assert labels(ax) == ["good (exhausted)", "bad (diverged)"]
    assert ax.get_yscale() == ("linear" if shift else "log")
    assert ax.get_ylim()[0] < runs["good"].fun < 14 + shift < ax.get_ylim()[1] < 1e5
    assert labels(plots.level_curves(bowl, runs["bad"], args=shift))[-1] == "path (diverges)"
    assert labels(plots.convergence(runs["bad"])) == ["diverged"]


def test_convergence_shows_f_or_its_gap():
    result = run(0.25, lambda x: x**2 - 3, 1)
    assert runs_of(plots.convergence(result))[0].get_ydata()[:3].tolist() == [-2, -2.75, -2.9375]
    ax = plots.convergence(result, minimum=-3)
    assert runs_of(ax)[0].get_ydata()[:3].tolist() == [1, 0.25, 0.0625] and ax.get_yscale() == "log"


@pytest.mark.parametrize(("f", "x0"), [(tf.math.log, -1), (tf.square, 0), (lambda x: -(x**2), 1)])
def test_runs_without_a_descent_can_be_drawn(f, x0):
    ax = plots.convergence(run(0.5, f, x0))
    assert len(labels(ax)) == 1 and np.isfinite(ax.get_ylim()).all()


def test_where_f_has_no_value_is_marked():
    ax = plots.level_curves(lambda x: x[1] ** 2 - math.log(x[0]), limits=(-1, 2))
    assert labels(ax) == ["f is not finite", "gradient"]
    assert plots.level_curves(lambda x: 1.0, limits=(0, 1)).get_legend() is None


def test_labels_stay_text():
    def f(p):
        return p["$\\bad$"] ** 2 + p["b"] ** 2

    runs = {"_cost in $\\bad$": run(0.1, f, {"$\\bad$": 1, "b": 2})}
    ax = plots.level_curves(f, runs)
    assert "_cost in" in labels(ax)[1] and ax.get_xlabel() == "$\\bad$"
    assert "_cost in" in labels(plots.convergence(runs))[0]


def test_variables_are_left_as_they_were():
    w = tf.Variable([3.0, 1.0])
    result = run(0.05, lambda: bowl(w), w)
    before = w.numpy()
    with pytest.raises(TypeError, match="`x=`"):
        plots.level_curves(lambda: bowl(w), result)
    assert len(runs_of(plots.level_curves(lambda: bowl(w), result, x=w))) == 1
    starts = [line.get_ydata()[0] for line in runs_of(plots.learning_rates(lambda: bowl(w), w, [0.1, 1]))]
    assert starts == pytest.approx([bowl(before)] * 2) and w.numpy().tolist() == before.tolist()


def test_learning_rates_are_judged():
    ax = plots.learning_rates(bowl, [3, 1], np.array([0.001, 0.1, 0.1999, 0.21]))
    assert [label.split(": ")[1] for label in labels(ax)] == ["too small", "right", "too large", "diverging"]
    np.testing.assert_allclose(runs_of(ax)[1].get_ydata()[1:], 9 * 0.64 ** np.arange(1, 51))
    assert labels(plots.learning_rates(bowl, [3, 1], 1e-5)) == ["ε = 1e-05: the best here, but slow"]


@pytest.mark.parametrize("optimizer", [None, "momentum", Momentum, Momentum(beta=0.5)])
def test_default_rates_show_all_three_cases(optimizer):
    assert verdicts(bowl, [3, 1], optimizer=optimizer) == ["too small", "right", "diverging"]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: plots.level_curves(bowl, run(0.1, x0=[1, 2, 3])), "two numbers, and this x has 3"),
        (lambda: plots.level_curves(bowl, minimize(bowl, [1, 1])), "trace=True"),
        (lambda: plots.level_curves(bowl, [1, 2]), "`paths` must be"),
        (lambda: plots.level_curves(bowl, limits=(1, 0)), "`limits` must be"),
        (lambda: plots.level_curves(np.square), "one number"),
        (lambda: plots.level_curves(lambda x: np.nan), "finite nowhere"),
        (lambda: plots.convergence(minimize(bowl, [1, 1])), "trace=True"),
        (lambda: plots.convergence([]), "at least one"),
        (lambda: plots.convergence([1.0]), "must be a `Result`"),
        (lambda: plots.convergence(run(0.1), ax="left"), "`ax` must be"),
        (lambda: plots.learning_rates(bowl, [1, 1], [0.1, -1]), "above 0"),
        (lambda: plots.learning_rates(bowl, [1, 1], [0.1], "lbfgs"), "with a learning rate"),
        (lambda: plots.learning_rates(bowl, [1, 1], optimizer="adam"), "Pass `rates`"),
    ],
)
def test_bad_input_opens_no_figure(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()
    assert not pyplot.get_fignums()


def test_a_missing_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.axes", None)
    with pytest.raises(ImportError, match=r"keras-gd\[plots\]"):
        plots.level_curves(bowl)


@pytest.mark.parametrize(
    ("f", "is_traced"),
    [
        (lambda x: tf.math.log(x[0]) + x[1] ** 2, True),
        (lambda x: tf.math.log(x[0] * tf.constant(1.0)) + x[1] ** 2, True),
        (lambda x: tf.math.log(x[0]) + np.square(x[1]), False),
        (lambda x: tf.math.log(x[0]) + x[1] ** 2 * isinstance(x, np.ndarray), False),
    ],
    ids=["float64", "float32", "partly NumPy", "another f when traced"],
)
def test_the_grid_of_an_f_in_tensorflow(f, is_traced):
    calls = []
    sampler = surface.Surface(lambda x: calls.append(1) or f(x), np.ones(2), ())
    across, up, values = sampler.sampled(np.array([[-1.01, 3], [1, 2]]))
    expected = np.log(np.where(across > 0, across, np.nan)) + up[:, None] ** 2
    np.testing.assert_allclose(values, expected, atol=1e-5)
    assert (len(calls) < 20) == is_traced
    assert tf.compat.v1.get_variable_scope().caching_device is None


def test_a_run_that_falls_without_bound_leaves_a_plain_picture():
    runs = {"good": minimize(bowl, [3, 1], trace=True), "wrong sign": run(10, lambda x: -bowl(x))}
    ax = plots.convergence(runs)
    assert ax.get_yscale() == "linear" and -100 < ax.get_ylim()[0] < -14


@pytest.mark.parametrize(
    "f",
    [
        lambda x: x[0] ** 2 - 3 * x[1],
        lambda x: x[0] ** 2 - 3 * np.mean(x[1]),
        lambda x: x[0] ** 2 - 3 * x[1] * 2 / np.size(x),
        lambda x: math.pow(x[0], 2) - 3 * x[1],
        lambda x: tf.reduce_sum(x[0] ** 2 - 3 * x[1]),
    ],
    ids=["takes rows", "mixes a row", "counts", "math", "TensorFlow"],
)
def test_the_surface_is_that_of_single_calls(f):
    across, up, values = surface.Surface(f, [0, 0], ()).sampled(np.array([[-1, 2], [3, 5]]))
    np.testing.assert_allclose(values, across**2 - 3 * up[:, None])


def test_a_sum_that_mixes_only_some_rows():
    def f(x):
        return x[0] + np.sum(np.maximum(0, 0.04 - (x[0] - 1) ** 2 - (x[1] - 0.3) ** 2))

    across, up, values = surface.Surface(f, [0, 0], ()).sampled(np.array([[-4, 4], [-4, 4]]))
    np.testing.assert_allclose(values, [[f([a, b]) for a in across] for b in up])


def test_a_rate_is_judged_by_where_its_run_is_heading():
    def steep(w):
        return 10 * w[0] ** 2 + w[1] ** 2

    assert labels(plots.learning_rates(steep, [1e-3, 3], [0.05, 0.103]))[1].endswith(
        "diverging"
    )  # Above 2/λ.
    assert labels(plots.learning_rates(steep, [0.1, 0.1], [0.01, 10], "adam"))[1].endswith("too large")
    cycling = AdaptiveGD(beta=0, rho=0.9)  # f rises at the end, into a small cycle.
    assert labels(plots.learning_rates(steep, [1, 3], [0.1], cycling, iterations=100))[0].endswith("right")


def test_diverging_runs_leave_a_models_statistics_sound():
    layers = keras.layers.Dense(2), keras.layers.BatchNormalization(), keras.layers.Dense(1)
    model, x = keras.Sequential([keras.Input((2,)), *layers]), np.random.default_rng(0).normal(5, 1, (20, 2))

    def loss():
        return tf.reduce_mean((model(x, training=True) - 9) ** 2)

    plots.learning_rates(loss, model.trainable_variables, [10])
    assert minimize(loss, model.trainable_variables, GD(10)).status == "diverged"
    assert abs(layers[1].moving_mean.numpy()).max() < 1
    with pytest.raises(ZeroDivisionError):
        minimize(loss, model.trainable_variables, GD(0.01), callback=lambda now: 1 / (100 - now.nit))
    assert abs(layers[1].moving_mean.numpy()).max() < 1


def test_a_path_that_converged_on_another_f_does_not_diverge():
    climb = minimize(bowl, [3, 1], trace=True)
    assert labels(plots.level_curves(lambda x: -bowl(x), climb))[-1] == "path"


def test_a_swinging_rate_gets_one_verdict_wherever_it_ends():
    def f(x):
        return abs(x[0] - 0.001)

    assert len({labels(plots.learning_rates(f, [1], [0.1], iterations=n))[0] for n in (20, 21)}) == 1


def test_a_run_below_the_given_minimum_says_so():
    result = run(0.1)
    first = np.argmax(result.trace.fun < 0.01)
    assert labels(plots.convergence(result, minimum=0.01)) == [
        f"exhausted, below the minimum from {first} on"
    ]


@pytest.mark.parametrize(
    ("f", "x0"),
    [(lambda x: math.sqrt(1 + (x - 10) ** 2), 0), (lambda x: x - math.log(x), 2), (math.cosh, 2)],
    ids=["sharper further on", "leaves its domain", "overflows"],
)
def test_default_rates_beyond_a_bowl(f, x0):
    assert verdicts(f, x0, gradient="central") == ["too small", "right", "diverging"]


def test_a_rate_that_settles_in_the_higher_of_two_wells_is_not_too_small():
    found = verdicts(lambda x: x**4 - 3 * x**2 + x, 2, [1e-4, 0.05, 0.1])
    assert found == ["too small", "ends in a higher minimum", "right"]


def test_only_a_path_that_diverged_is_said_to():
    points = [3, 1] * np.array([0.9, 0.5]) ** np.arange(60)[:, None]
    ax = plots.level_curves(lambda x: -bowl(x), points)
    assert labels(ax)[-1] == "path" and ax.get_xlim()[0] < 0
    assert labels(plots.level_curves(bowl, points[::-1]))[-1] == "path (ends higher)"


def test_the_view_of_an_escape_shows_the_saddle():
    def saddle(x):
        return x[0] ** 2 - x[1] ** 2

    ax = plots.level_curves(saddle, minimize(saddle, [1, 0.001], GD(0.3), trace=True))
    assert ax.get_xlim()[0] < 0 < 1 < ax.get_xlim()[1] and 1 < ax.get_ylim()[1] < 5


def test_a_second_call_keeps_the_first_run_in_view():
    ax = plots.level_curves(bowl, {"one": run(0.05)})
    drawn = len(ax.collections)
    plots.level_curves(bowl, {"other": run(0.05, x0=[-1, -1])}, ax=ax)
    assert sorted(labels(ax)) == ["gradient", "one", "other"] and len(ax.collections) == drawn
    assert ax.get_xlim()[0] < -1 and ax.get_xlim()[1] > 3


def test_each_of_a_dozen_rates_has_its_verdict():
    assert len(verdicts(lambda x: x**2, 1, np.logspace(-5, 0, 12), iterations=5, gradient="central")) == 12


def test_rates_keep_a_variable_out_of_weight_decay():
    w, optimizer = keras.Variable(0.0), GD(weight_decay=2)
    optimizer.exclude_from_weight_decay([w])
    ax = plots.learning_rates(lambda: (w - 3) ** 2, w, [0.1], optimizer)
    assert ax.get_legend_handles_labels()[1] == ["ε = 0.1: right"]
