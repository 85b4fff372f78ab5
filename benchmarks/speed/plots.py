"""Each picture is drawn, beside the few lines of Matplotlib that give its curves alone."""

import keras
import numpy as np
import tensorflow as tf
from matplotlib import pyplot

from benchmarks import timing
from keras_gd import GD, minimize, plots, stop

START, ITERATIONS = np.array([-1.2, 1.0]), 200


def valley(x):
    return 100 * (x[1] - x[0] ** 2) ** 2 + (1 - x[0]) ** 2


def axes():
    return pyplot.subplots(layout="constrained")[1]


def side_by_side(work, *sides):
    drawn = [lambda make=make: (make().figure.canvas.draw(), pyplot.close()) for make in sides]
    timing.report(work, [timing.in_turn(drawn)], 1)


def level_curves():
    def in_tensorflow(x):
        return tf.reduce_sum(tf.sin(3 * x) + x**2)

    def by_hand(on_rows):
        grid, ax = np.meshgrid(*[np.linspace(-2, 2, 101)] * 2), axes()
        values = on_rows(np.reshape(grid, (2, -1)).T)
        ax.clabel(ax.contour(*grid, np.reshape(values, (101, 101)), 12))
        return ax

    side_by_side(
        "`level_curves` beside `contour` on a vectorized f",
        lambda: by_hand(lambda rows: np.log1p(valley(rows.T))),
        lambda: plots.level_curves(valley, limits=[(-2, 2)] * 2),
    )
    side_by_side(
        "`level_curves` of an f in TensorFlow, beside `contour` on `tf.vectorized_map`",
        lambda: by_hand(lambda rows: tf.vectorized_map(in_tensorflow, tf.constant(rows))),
        lambda: plots.level_curves(in_tensorflow, limits=[(-2, 2)] * 2),
    )


def curves(series):
    ax = axes()
    for label, values in series.items():
        ax.semilogy(values, label=label)
    ax.set(xlabel="iteration", ylabel="f")
    ax.legend()
    return ax


def convergence():
    result = minimize(valley, START, GD(1e-3), stop=stop.max_iterations(10_000), trace=True, progress=False)
    side_by_side(
        "`convergence` beside `semilogy`",
        lambda: curves({"GD": result.trace.fun}),
        lambda: plots.convergence({"GD": result}),
    )


def learning_rates():
    rates = 1e-5, 1e-4, 1e-3

    def values_at(rate):
        x, optimizer = tf.Variable(START), keras.optimizers.SGD(rate)

        @tf.function
        def update():
            with tf.GradientTape() as tape:
                value = valley(x)
            optimizer.apply(tape.gradient(value, [x]), [x])
            return value

        return [float(update()) for _ in range(ITERATIONS)]

    side_by_side(
        "`learning_rates` beside a `tf.function` step and `semilogy`",
        lambda: curves({rate: values_at(rate) for rate in rates}),
        lambda: plots.learning_rates(valley, START, rates, iterations=ITERATIONS),
    )


PARTS = [level_curves, convergence, learning_rates]
