"""Places where each step downhill fails, though the minimum is elsewhere."""

import numpy as np
import pytest
import scipy.optimize
import scipy.special
import scipy.stats
import tensorflow as tf

from keras_gd import GD, AutoGD, LineSearchGD, Subgradient, minimize, minimize_many, stop
from keras_gd.solver import solve

ROUNDED = {
    "the value, to an integer": lambda x: int(np.sum((x - 2) ** 2)),
    "the value, to 5 digits": lambda x: round(np.sum((x - 2) ** 2), 5),
    "one coordinate": lambda x: (round(x[0]) - 2) ** 2 + (x[1] - 2) ** 2,
    "all coordinates": lambda x: np.sum((np.floor(x) - 2) ** 2),
}


@pytest.mark.checkered
@pytest.mark.parametrize("kind", ROUNDED)
@pytest.mark.parametrize("gradient", ["central", "forward"])
def test_a_step_of_a_staircase_is_no_success(kind, gradient):
    for start in [9.1, 0.3], *np.random.default_rng(0).normal(0, 6, (15, 2)):
        result = minimize(ROUNDED[kind], start, gradient=gradient)
        assert result.status == "stalled" or result.fun < 1e-3


def test_the_default_method_walks_down_a_coordinate_that_is_rounded():
    def f(x):
        return (tf.floor(x[0]) - 2) ** 2 + (x[1] - 2) ** 2

    results = [minimize(f, [9.1, 0.3]), *minimize_many(f, [[9.1, 0.3], [2.5, 0], [-3.5, 7]]).results]
    assert all(result.success and result.fun < 1e-12 for result in results)


def test_a_level_floor_is_a_success():
    result = minimize(lambda x: np.sum(np.maximum(abs(x) - 1, 0) ** 2), [5, -4, 0.5], gradient="central")
    assert result.success and result.fun < 1e-12


DATES = {"years": (1985, 1, "float32"), "Julian": (2459000, 1, "float64"), "Unix": (1.7e9, 3600, "float64")}


@pytest.mark.parametrize("kind", DATES)
@pytest.mark.parametrize("gradient", ["autodiff", "central", "forward"])
def test_a_line_through_dates(kind, gradient):
    first, spacing, dtype = DATES[kind]
    t = (first + spacing * np.arange(40.0)).astype(dtype)
    y = (5 + 0.06 * np.arange(40) + np.random.default_rng(0).normal(0, 0.1, 40)).astype(dtype)
    total = tf.reduce_sum if gradient == "autodiff" else np.sum
    result = minimize(lambda p: total((p[0] * t + p[1] - y) ** 2), np.zeros(2, dtype), gradient=gradient)
    (least,) = np.polyfit(np.arange(40), y.astype("float64"), 1, full=True)[1]
    assert result.success and result.fun == pytest.approx(least, rel=2e-3 if dtype == "float32" else 1e-6)


@pytest.mark.parametrize(
    ("gradient", "dtype"), [("autodiff", "float64"), ("autodiff", "float32"), ("central", "float64")]
)
@pytest.mark.parametrize("seed", range(2))
def test_a_median_line_through_years(gradient, dtype, seed):
    t, total = 2000 + np.arange(20.0), tf.reduce_sum if gradient == "autodiff" else np.sum
    y = 3 + 0.5 * (t - 2000) + np.random.default_rng(seed).normal(size=20).round(1)
    least = -scipy.optimize.linprog(-y, A_eq=[t, t**0], b_eq=[0, 0], bounds=(-1, 1)).fun  # The dual.
    t, y = t.astype(dtype), y.astype(dtype)
    result = minimize(lambda p: total(abs(p[0] + p[1] * t - y)), np.zeros(2, dtype), gradient=gradient)
    assert result.success and result.fun == pytest.approx(least, rel=1e-2 if dtype == "float32" else 1e-3)


def test_a_sharp_bend_is_spared_the_searches_at_a_kink():
    def f(x):
        return 1e3 * x[0] - np.log(1e3 * x[0]) + (x[1] - 1) ** 2

    result = minimize(f, [1, 1.2], gradient="central", bounds=(1e-12, None))
    assert result.success and result.fun == pytest.approx(1) and result.nfev < 2000


def minimax(seed, size):
    """A fit of the largest error, and its least value by linear programming."""
    rng = np.random.default_rng(seed)
    a, ones = rng.normal(size=(3 * size, size)), np.ones((3 * size, 1))
    b = a @ rng.normal(size=size) + rng.standard_t(2, 3 * size)
    table = np.block([[a, -ones], [-a, -ones]])
    least = scipy.optimize.linprog(np.eye(size + 1)[-1], table, np.r_[b, -b], bounds=(None, None)).fun
    return lambda w: tf.reduce_max(abs(tf.linalg.matvec(a, w) - b)), least


@pytest.mark.parametrize("seed", [0, pytest.param(1, marks=pytest.mark.slow)])
@pytest.mark.parametrize("is_many", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_the_default_method_follows_kinks(seed, is_many):
    f, least = minimax(seed, 10)
    for result in minimize_many(f, np.eye(2, 10)).results if is_many else [minimize(f, np.zeros(10))]:
        assert result.success and result.fun == pytest.approx(least, rel=1e-4)


@pytest.mark.parametrize("optimizer", [Subgradient(), LineSearchGD()])
def test_other_methods_own_up_to_being_jammed_in_them(optimizer):
    f, least = minimax(0, 20)
    result = minimize(f, np.zeros(20), optimizer)
    assert result.fun > 1.001 * least
    assert result.status == "stalled" and "`LBFGS`" in result.message


def test_a_start_on_a_kink():
    result = minimize(
        lambda p: 10 * abs(p[0] - p[1]) + 0.01 * (p[0] + p[1] - 4) ** 2, [0, 0], gradient="forward"
    )
    assert result.fun < 1e-4


@pytest.mark.checkered
@pytest.mark.parametrize("penalty", [1e3, 1e10])
@pytest.mark.parametrize("gradient", ["autodiff", "central", "forward"])
def test_a_wall_of_penalty_is_an_edge(penalty, gradient):
    def f(p, limit):
        return 0 * p[0] + penalty if p[0] + p[1] > limit else (p[0] - 2) ** 2 + (p[1] - 1) ** 2

    result = minimize(f, [0, 0], args=1, gradient=gradient)
    assert result.status == "stalled" and "edge" in result.message
    assert minimize(f, [0, 0], args=3.01, gradient=gradient).success


@pytest.mark.parametrize("distance", [1, 1000])
@pytest.mark.parametrize("gradient", ["central", "forward"])
def test_a_narrow_valley_far_from_zero(distance, gradient):
    offsets = np.random.default_rng(0).normal(0, 0.3, 100)

    def f(p, centre=0):
        return np.sum(np.log1p(((centre + offsets - p) / 0.3) ** 2))

    result = minimize(f, 2459000 + distance, args=2459000, gradient=gradient)
    assert result.success and result.fun == pytest.approx(scipy.optimize.minimize_scalar(f).fun, rel=1e-6)


def test_only_a_coordinate_that_f_ignores_is_said_not_to_have_moved():
    assert "never moved" not in minimize(lambda x: tf.reduce_sum((x - [1.0, 3.0]) ** 2), [-1, 0]).message
    assert "1 of the 2 numbers of x never moved" in minimize(lambda x: (x[0] - 3) ** 2, [1, 1]).message


@pytest.mark.parametrize("size", [5, pytest.param(10, marks=pytest.mark.slow), 40])
def test_a_stiff_penalty_in_float32(size):
    covariance = np.cov(np.random.default_rng(0).normal(0, 0.02, (size, 6 * size)))

    def risk(w):
        variance = tf.tensordot(w, tf.linalg.matvec(covariance.astype("float32"), w), 1)
        return variance + 1e4 * (tf.reduce_sum(w) - 1) ** 2

    starts = np.float32([[1 / size] * size, [0] * size])
    for result in minimize(risk, starts[0]), *minimize_many(risk, starts).results:
        assert result.success and result.fun == pytest.approx(1 / np.linalg.inv(covariance).sum(), rel=1e-3)


@pytest.mark.checkered
@pytest.mark.parametrize("size", [5, 15])
@pytest.mark.parametrize(
    ("gradient", "bounds"), [("central", None), ("autodiff", (0, None)), ("forward", (0, None))]
)
def test_a_stiff_penalty_in_float32_with_differences_or_bounds(size, gradient, bounds):
    rng = np.random.default_rng(0)
    table = np.vstack([rng.normal(0, 0.005, (3 * size, size)), rng.normal(0.02, 0.02, size)])
    single = table.astype("float32")

    def risk(w):
        total, product = (tf.reduce_sum, tf.linalg.matvec) if gradient == "autodiff" else (np.sum, np.dot)
        return total(product(single, w) ** 2) + 1e4 * (total(w) - 1) ** 2

    rows, targets = np.vstack([table, np.full(size, 100)]), np.r_[np.zeros(len(table)), 100]
    best = scipy.optimize.nnls(rows, targets)[0] if bounds else np.linalg.lstsq(rows, targets, rcond=None)[0]
    start, options = np.full(size, 1 / size, "float32"), {"gradient": gradient, "bounds": bounds}
    results = [minimize(risk, start, **options)]
    if gradient == "autodiff":  # With differences, many starts are such calls in turn.
        results += minimize_many(risk, [start, start / 2], **options).results
    for result in results:
        assert result.success and result.fun == pytest.approx(np.sum((rows @ best - targets) ** 2), rel=5e-3)


@pytest.mark.parametrize(("dtype", "penalty"), [("float32", lambda x: 1e4 * x**2), ("float64", abs)])
def test_a_penalty_on_many_numbers(dtype, penalty):
    weights = np.random.default_rng(0).uniform(1e-4, 1e-3, 600).astype(dtype)
    result = minimize(
        lambda w: tf.reduce_sum(weights * w**2) + penalty(tf.reduce_sum(w) - 1), np.full(600, 1 / 600, dtype)
    )
    assert result.success and result.fun == pytest.approx(1 / np.sum(1 / weights), rel=5e-3)


def rough(p):
    """A slanting valley with small jumps all over, as from a solver with adaptive steps."""
    return (
        1
        + 1e3 * (p[0] - p[1]) ** 2
        + (p[0] + p[1] - 4) ** 2
        + 1e-3 * (np.floor(1e7 * p @ [1, 0.7]) * 0.618 % 1)
    )


def test_a_rough_f_is_followed_down():
    for start in np.random.default_rng(0).uniform(1, 3, (5, 2)):
        assert minimize(rough, start, gradient="central").fun < 1.01


def test_the_look_ahead_does_not_try_a_rough_f_far_off():
    def f(p):
        seen.append(p)
        return rough(p)

    seen = []
    for start in np.random.default_rng(0).normal(2, 1e-4, (10, 2)):
        minimize(f, start, GD(1e-12), gradient="central", stop=stop.absolute_f(1))
    assert np.abs(seen).max() < 5


def test_an_error_at_a_far_probe_does_not_lose_the_answer():
    def f(p):
        if abs(p[1] - 1) > 0.5:
            raise RuntimeError("The simulation failed.")
        return (p[0] - 1.01) ** 2

    result = minimize(f, [1, 1], gradient="central")
    assert result.success and result.x == pytest.approx([1.01, 1])


@pytest.mark.parametrize("degree", [6, 7])
def test_a_polynomial_in_float32(degree):
    t = np.linspace(0, 10, 100)
    powers, y = np.vander(t, degree + 1).astype("float32"), np.sin(t).astype("float32")
    result = minimize(lambda w: tf.reduce_sum((tf.linalg.matvec(powers, w) - y) ** 2), 0 * powers[0])
    (least,) = np.polyfit(t, np.sin(t), degree, full=True)[1]
    assert result.success and result.fun == pytest.approx(least, rel=1e-2)


def least_squares(weights, noise, dtype):
    rng = np.random.default_rng(0)
    a = rng.normal(size=(100, len(weights))).astype(dtype)
    y = (a @ weights + noise * rng.normal(size=100)).astype(dtype)
    return lambda w: tf.reduce_mean((tf.linalg.matvec(a, w) - y) ** 2), np.linalg.lstsq(a, y, rcond=None)[0]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("rule", [None, stop.gradient_norm(1e-5)], ids=str)
def test_an_exact_fit_with_weights_that_start_and_end_at_zero(dtype, rule):
    f, best = least_squares([1, 0, 3, 0, 0], 0, dtype)
    result = minimize(f, np.zeros(5, dtype), GD(0.1), stop=rule)
    assert result.success and result.x == pytest.approx(best, abs=1e-4)


def test_a_plain_bowl_in_float32_is_spared_the_search_for_a_valley():
    f, _ = least_squares(np.ones(40), 1, "float32")
    result = minimize(f, np.zeros(40, "float32"))
    assert result.success and result.nfev < 4 * 40


def test_a_small_weight_that_has_hardly_left_zero_is_no_success():
    result = minimize(
        lambda w: (w[0] - 1000) ** 2 + 1e-3 * (w[1] - 0.1) ** 2, [0, 0], GD(0.4), stop=stop.absolute_f(1e-6)
    )
    assert result.status == "stalled"


@pytest.mark.checkered
@pytest.mark.parametrize("options", [{}, {"clipnorm": 1e6}])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_auto_gd_outlasts_its_tiny_first_steps_and_ends_despite_its_jitter(dtype, options):
    f, best = least_squares([10, -20, 0, 30], 0.1, dtype)
    result = minimize(f, np.zeros(4, dtype), AutoGD(**options))
    assert result.success and result.x == pytest.approx(best, abs=1e-3)


def test_forward_differences_do_not_creep_on_at_the_answer():
    result = minimize(scipy.optimize.rosen, np.zeros(5), gradient="forward", stop=stop.max_iterations(300))
    assert result.success and result.x == pytest.approx(np.ones(5), abs=1e-6)


@pytest.mark.parametrize("f", [lambda x: x - tf.math.log(x), lambda x: x - 2 * tf.sqrt(x)])
def test_a_start_on_a_bound_where_f_or_its_slope_is_infinite(f):
    results = [minimize(f, -1, bounds=(0, None)), *minimize_many(f, [0, 3], bounds=(0, None)).results]
    assert all(result.success and result.x == pytest.approx(1, abs=1e-6) for result in results)


@pytest.mark.parametrize("gradient", ["autodiff", "central"])
def test_a_weight_that_passes_zero_along_an_exact_penalty(gradient):
    covariance = np.cov(np.random.default_rng(1).normal(0, 0.02, (3, 18)))
    m = tf if gradient == "autodiff" else np

    def f(w):
        return m.tensordot(w, m.tensordot(covariance, w, 1), 1) + 100 * abs(w[0] + w[1] + w[2] - 1)

    result = minimize(f, np.full(3, 1 / 3), gradient=gradient)
    assert result.fun == pytest.approx(1 / np.linalg.inv(covariance).sum(), rel=2e-3)


@pytest.mark.checkered
@pytest.mark.parametrize(("gradient", "size"), [("autodiff", 20), ("central", 6)])
@pytest.mark.parametrize("bounds", [None, (0, 1)])
def test_an_exact_penalty_in_float32(gradient, size, bounds):
    factors = np.random.default_rng(3).normal(0, 0.1, (2 * size, size)).astype("float32")
    total = tf.reduce_sum if gradient == "autodiff" else np.sum
    table, unit = np.vstack([factors, np.ones(size)]), np.eye(2 * size + 1)[-1]
    best = scipy.optimize.lsq_linear(table, unit, (0 if bounds else -np.inf, np.inf), "bvls").x

    def risk(w):
        return total(total(factors * w, -1) ** 2) + 100 * abs(total(w) - 1)

    starts, options = np.float32([[0] * size, [0.5] * size]), {"gradient": gradient, "bounds": bounds}
    for result in minimize_many(risk, starts, **options).results:
        assert result.success and result.fun == pytest.approx(
            np.sum((factors @ best / best.sum()) ** 2), rel=3e-3
        )


def test_raw_features_in_float32_whose_intercept_has_hardly_left_zero():
    rng = np.random.default_rng(0)
    a = np.c_[np.ones(60), rng.uniform(1990, 2020, 60), rng.normal(100, 10, (60, 23))].astype("float32")
    y = ((a - a.mean(0)) @ rng.normal(0, 0.1, 25) + rng.normal(size=60)).astype("float32")
    result = minimize(lambda w: tf.reduce_sum((tf.linalg.matvec(a, w) - y) ** 2), 0 * a[0])
    assert result.success and result.fun == pytest.approx(np.linalg.lstsq(a.astype(float), y)[1][0], rel=2e-3)


def test_a_dip_among_many_in_float32_is_a_minimum():
    def rastrigin(x):
        return tf.reduce_sum(x**2 - 10 * tf.cos(2 * np.pi * x))

    starts = np.random.default_rng(0).uniform(-5, 5, (30, 3)).astype("float32")
    for start, result in zip(starts, minimize_many(rastrigin, starts, GD(1e-3)).results, strict=True):
        assert result.success and result.x == pytest.approx(start, abs=0.6)


@pytest.mark.checkered
@pytest.mark.parametrize("gradient", ["central", "forward"])
@pytest.mark.parametrize(("shape", "scale"), [(200, 1e-8), (3, 1e-9), (2000, 1e-5)])
def test_differences_of_a_number_that_ends_far_below_its_start(gradient, shape, scale):
    data = scipy.stats.gamma(shape, scale=scale).rvs(300, random_state=0)

    def f(p):
        logs = (p[0] - 1) * np.log(data) - data / p[1] - scipy.special.gammaln(p[0]) - p[0] * np.log(p[1])
        return -logs.sum()

    result = minimize(f, [1, 1], gradient=gradient, bounds=(0, None))
    assert result.success and result.x == pytest.approx(
        scipy.stats.gamma.fit(data, floc=0)[::2], rel=5e-3, abs=0
    )


@pytest.mark.parametrize("start", [[1, 1], [3, 2]])
def test_a_gradient_that_is_lost_on_the_way_is_named(start):
    t = np.arange(10.0)
    y = np.exp(-((t / 3) ** 0.7))
    result = minimize(lambda p: tf.reduce_sum((tf.exp(-((t / p[0]) ** p[1])) - y) ** 2), start)
    assert result.status == "stalled" and "gradient is not finite" in result.message


@pytest.mark.parametrize(
    ("gradient", "dtype", "slack"),
    [("autodiff", "float32", 0), ("autodiff", "float64", 1e-6), ("central", "float32", 0)],
)
def test_an_exact_penalty_beside_a_number_that_is_held(gradient, dtype, slack):
    rng = np.random.default_rng(0)
    a, y, c, e = (rng.normal(size=shape).astype(dtype) for shape in [(60, 8), 60, (3, 8), 3])
    total = tf.reduce_sum if gradient == "autodiff" else np.sum
    rows = np.vstack([c, np.eye(8)[-1]])
    best = np.linalg.solve(np.block([[a.T @ a, rows.T], [rows, np.zeros((4, 4))]]), np.r_[a.T @ y, e, 1])[:8]

    def f(x):
        return total((total(a * x, -1) - y) ** 2) + 6e4 * total(abs(total(c * x, -1) - e))

    bounds = [(None, None)] * 7 + [(1 - slack, 1 + slack)]
    result = minimize(f, np.ones(8, dtype), gradient=gradient, bounds=bounds)
    assert result.success and result.fun == pytest.approx(np.sum((a @ best - y) ** 2), rel=2e-3)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_kink_beside_a_small_number_whose_logarithm_is_taken(dtype):
    def f(x):
        return (x[0] - 3) ** 2 + 9 * x[1] ** 2 + 1000 * abs(x[0] - x[1]) + np.log(x[2] / 1e-4) ** 2

    result = minimize(f, np.array([2, 1, 1], dtype), gradient="central")
    assert result.success and result.fun == pytest.approx(8.1, rel=1e-3)


def test_an_exact_fit_in_float32_is_spared_the_search_for_a_valley():
    rng = np.random.default_rng(0)
    a, y = rng.normal(size=(50, 100)).astype("float32"), rng.normal(size=50).astype("float32")
    result = minimize(lambda w: tf.reduce_mean((tf.linalg.matvec(a, w) - y) ** 2), 0 * a[0])
    assert result.success and result.fun < 1e-11 and result.nfev < 1000


@pytest.mark.parametrize("bounds", [pytest.param(None, marks=pytest.mark.slow), (-1, 1)])
def test_hundreds_of_kinks_in_float32(bounds):
    rng = np.random.default_rng(0)
    y = (np.repeat(rng.normal(size=6), 100) + rng.normal(0, 0.3, 600)).astype("float32")

    def total_variation(x):
        return tf.reduce_sum((x - y) ** 2) / 2 + tf.reduce_sum(abs(x[1:] - x[:-1]))

    def dual(p):
        x = y + np.diff(np.r_[0, p, 0])
        return x @ x / 2, -np.diff(x)

    p = scipy.optimize.minimize(dual, np.zeros(599), jac=True, bounds=[(-1, 1)] * 599, tol=1e-12).x
    best = np.clip(y + np.diff(np.r_[0, p, 0]), *bounds or (None, None))  # Clipping commutes with it.
    result = minimize(total_variation, y, bounds=bounds)
    assert result.success and result.fun == pytest.approx(float(total_variation(best)), rel=3e-4)


@pytest.mark.parametrize(
    ("seed", "clusters"),
    [(1, [(0, 1, 150), (4, 0.5, 100)]), (2, [(-3, 1, 40), (3, 1, 40)]), (1, [(97, 1, 40), (103, 1, 40)])],
)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_mixture_leaves_the_saddle_where_its_components_are_equal(seed, clusters, dtype):
    rng = np.random.default_rng(seed)
    data = np.concatenate([rng.normal(*cluster) for cluster in clusters]).astype(dtype)[:, None]

    def f(p):
        logits, means, log_sigmas = tf.unstack(p)
        logs = tf.nn.log_softmax(logits) - log_sigmas - ((data - means) / tf.exp(log_sigmas)) ** 2 / 2
        return -tf.reduce_sum(tf.reduce_logsumexp(logs, 1))

    for result in minimize(f, np.zeros((3, 2), dtype)), minimize_many(f, np.zeros((2, 3, 2), dtype)).best:
        assert result.success and sorted(result.x[1]) == pytest.approx([c[0] for c in clusters], abs=0.3)


def test_a_mixture_that_starts_on_its_saddle_leaves_it():
    data = np.float32(np.random.default_rng(0).normal([-2, 2], 0.8, (50, 2))).reshape(-1, 1)

    def f(p):
        return -tf.reduce_sum(tf.reduce_logsumexp(-p[1] - ((data - p[0]) / tf.exp(p[1])) ** 2 / 2, 1))

    result = minimize(f, np.float32([[data.mean()] * 2, [np.log(data.std())] * 2]))
    assert result.success and sorted(result.x[0]) == pytest.approx([-2, 2], abs=0.3)


def test_a_sharp_minimum_beside_a_bound_is_no_edge():
    def f(p):
        variance = p[0] + 1e-8
        return 1e3 + 20 * (tf.math.log(variance) + 1e-6 / variance) + (p[1] - 2) ** 2

    result = minimize(f, [1, 1], bounds=(0, None))
    assert result.success and result.x == pytest.approx([0.99e-6, 2], rel=1e-4)


def test_a_wall_across_a_stiff_valley_is_an_edge():
    def f(x):
        return (x[0] - 2) ** 2 + 1e6 * (x[1] - x[0]) ** 2 + (x[2] - 1) ** 2 if x[0] <= 1 else 1e10

    assert minimize(f, np.zeros(3, "float32"), gradient="central").status == "stalled"


def test_a_small_gain_far_off_is_not_taken_for_rounding():
    """Two features are nearly equal, so their weights end in the hundreds, for a gain of under 1%."""
    random = np.random.default_rng(6)
    features = random.normal(size=(200, random.integers(3, 7)))
    features[:, -1] = features[:, -2] + 10 ** random.uniform(-4, -2) * features[:, -1]
    a, y = np.float32(features), np.float32(features[:, :-2].sum(1) + random.normal(size=200))
    result = minimize(lambda w: tf.reduce_mean((tf.linalg.matvec(a, w) - y) ** 2), 0 * abs(a[0]))
    assert result.fun == pytest.approx(np.linalg.lstsq(features, y)[1].item() / 200, rel=1e-3)


def test_a_shift_that_softmax_ignores_does_not_feign_a_gain():
    p = np.random.default_rng(36).dirichlet(np.ones(6)).astype("float32")
    result = minimize(lambda w: tf.reduce_sum(p * (np.log(p) - w + tf.reduce_logsumexp(w))), 0 * p)
    assert result.success and scipy.special.softmax(result.x) == pytest.approx(p, abs=1e-3)


def test_a_loss_that_has_all_but_vanished_is_a_success(monkeypatch):
    monkeypatch.setattr(solve, "RESUMES", 0)
    x = np.random.default_rng(0).normal(size=(20, 3)).astype("float32")
    separable = x * np.sign(x[:, :1])
    result = minimize(lambda w: tf.reduce_sum(tf.nn.softplus(-tf.linalg.matvec(separable, w))), 0 * x[0])
    assert result.success and result.fun < 1e-10
