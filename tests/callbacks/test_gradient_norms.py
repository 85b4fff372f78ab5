import keras
import numpy as np
import pytest
from keras.optimizers import SGD, LossScaleOptimizer
from numpy.testing import assert_allclose, assert_array_equal

from keras_gd import GD, AdaptiveGD
from keras_gd.backends.base import LARGE
from keras_gd.callbacks import GradientNorms, Schedule, StopWhen
from keras_gd.callbacks.gradient_summary import Loss, summarize
from tests.events import read_scalars
from tests.models import Weights, fit_ones, fit_rows, parabola, regression, slope, weight

MODES = [{"run_eagerly": True}, {"jit_compile": False}]
MODES += [] if keras.backend.backend() == "torch" else [{"jit_compile": True}]


def failing_at(hook, number):
    def fail(place, logs):
        if place == number:
            raise KeyboardInterrupt

    return keras.callbacks.LambdaCallback(**{hook: fail})


@pytest.mark.checkered
@pytest.mark.parametrize("mode", MODES, ids=str)
@pytest.mark.parametrize(
    "make",
    [
        lambda: GD(clipnorm=1),
        lambda: SGD(clipnorm=1),
        lambda: GD(loss_scale_factor=128),
        lambda: LossScaleOptimizer(GD()),
    ],
    ids=["clipped", "stock", "fixed scale", "dynamic scale"],
)
def test_the_norm_is_unscaled_and_unclipped(mode, make):
    norms = GradientNorms(every=1)
    fit_rows(slope(make(), size=2, **mode), [[3, 4], [6, 8]], norms)
    assert_allclose(norms.history["gradient_norm/global"], [5, 10], rtol=1e-6)


@pytest.mark.parametrize("per_execution", [1, 7])
def test_tensorboard_reads_the_numbers_of_the_real_steps(tmp_path, per_execution):
    norms, steps = GradientNorms(tmp_path / "run"), np.array([1, 10, 20, 30])
    fit_ones(parabola(GD(0.05), steps_per_execution=per_execution), norms, batches=16, epochs=2)
    name = "layer/w"
    expected = {
        "gradient_norm/global": 2 * 0.9 ** (steps - 1),
        f"gradient_norm/{name}": 2 * 0.9 ** (steps - 1),
        f"update_ratio/{name}": [0.1] * 4,
        "learning_rate": [0.05] * 4,
    }
    scalars = read_scalars(tmp_path / "run")
    assert scalars.keys() == expected.keys()
    for tag, values in expected.items():
        assert list(scalars[tag]) == norms.history["step"] == list(steps)
        assert_allclose([list(scalars[tag].values()), norms.history[tag]], [values, values], rtol=1e-5)


@pytest.mark.parametrize("kind", [GD, SGD])
def test_under_accumulation_the_norm_is_the_updates(kind):
    norms = GradientNorms(every=1)
    fit_rows(slope(kind(gradient_accumulation_steps=2), size=2), [[6, 0], [0, 8], [1, 1], [-1, -1]], norms)
    assert norms.history["step"] == [1, 2]
    assert_allclose(norms.history["gradient_norm/global"], [5, 0])


def test_skipped_steps_are_not_logged():
    norms = GradientNorms(every=2)
    fit_rows(slope(LossScaleOptimizer(GD(), initial_scale=2.0**120)), [1, 1000, 2, 3, 1000, 4], norms)
    assert norms.history["step"] == [1, 2, 4]
    assert_allclose(norms.history["gradient_norm/global"], [1, 2, 4])


def test_norms_whose_squares_leave_float32():
    norms = GradientNorms(every=1)
    fit_rows(slope(GD(0), size=2), [[3e-25, 4e-25], [3e25, 4e25]], norms)
    assert_allclose(norms.history["gradient_norm/global"], [5e-25, 5e25], rtol=1e-6)


def test_variables_with_one_path_get_two_tags():
    twins = [
        keras.Sequential([keras.Input((1,)), keras.layers.Dense(1, use_bias=False, name="d")]) for _ in "ab"
    ]
    model, norms = keras.Sequential(twins), GradientNorms()
    for twin in twins:
        twin.weights[0]._path = "d/kernel"
    model.compile(GD(), "mse")
    fit_ones(model, norms)
    assert {"gradient_norm/d/kernel", "gradient_norm/d/kernel_1"} < norms.history.keys()


def test_a_second_fit_logs_and_carries_on_the_step_axis():
    model, norms, by_epoch = parabola(GD()), GradientNorms(every=5), GradientNorms(every="epoch")
    fit_ones(model, batches=7)
    fit_ones(model, norms, by_epoch, batches=4, epochs=2)
    assert (norms.history["step"], by_epoch.history["step"]) == ([8, 10, 15], [8, 12])


def test_training_and_the_models_variables_are_as_without_callbacks():
    results = []
    for callbacks in [], [GradientNorms(every=3), StopWhen()]:
        model, x, y = regression(AdaptiveGD(0.01))
        history = model.fit(
            x, y, batch_size=8, epochs=2, shuffle=False, callbacks=callbacks, verbose=0
        ).history
        assert list(history) == ["loss"]
        results.append([variable.numpy() for variable in model.variables + model.optimizer.variables])
    for plain, probed in zip(*results, strict=True):
        assert_allclose(plain, probed, rtol=1e-5, atol=1e-7)


@pytest.mark.parametrize("hook", ["on_train_batch_begin", "on_train_batch_end"])
def test_after_an_exception_nothing_is_lost_and_nothing_lingers(tmp_path, hook):
    model, norms = slope(GD(1)), GradientNorms(tmp_path, every=1)
    with pytest.raises(KeyboardInterrupt):
        fit_ones(model, Schedule(lambda t: 100), norms, failing_at(hook, 2), batches=9)
    steps = [1, 2] if hook.endswith("begin") else [1, 2, 3]
    assert list(read_scalars(tmp_path)["learning_rate"]) == steps
    fit_ones(model, batches=4)
    assert weight(model) == -100 * len(steps) - 4
    assert norms.history["step"] == steps


def test_an_unwritable_folder_is_refused_before_the_first_update(tmp_path):
    (tmp_path / "file").touch()
    model = parabola(GD())
    with pytest.raises(ValueError, match="`log_dir` must be a folder that can be written to"):
        fit_ones(model, GradientNorms(tmp_path / "file" / "logs"))
    assert_array_equal(weight(model), 1)


def summary(layers, rate=1e-5, kind=AdaptiveGD, epochs=1, every=10):
    model = keras.Sequential([keras.Input((8,)), *layers, keras.layers.Dense(1, name="out")], name="net")
    model.compile(kind(rate), "mse")
    x, norms = np.random.default_rng(0).normal(size=(32, 8)), GradientNorms(every=every)
    model.fit(x, x[:, 0] + 3, epochs=epochs, callbacks=[norms], verbose=0)
    table, _, notes = norms.summary().partition("\n\n")
    return [line.split()[-1] for line in table.splitlines()[1:]], notes


def diagnoses(layers):
    words, notes = summary(layers)
    assert {note.partition(":")[0] for note in notes.splitlines()} == set(words) - {"ok"}
    return words


@pytest.mark.slow("jax")
def test_the_summary_names_what_is_wrong():
    dense, large = keras.layers.Dense, {"kernel_initializer": keras.initializers.RandomNormal(stddev=3)}
    assert diagnoses([dense(8, "relu"), dense(8, "relu")]) == ["ok"] * 3
    deep = diagnoses([dense(8, "sigmoid") for _ in range(10)])
    assert (deep[0], deep[-1]) == ("vanishing", "ok")
    assert diagnoses([dense(8, **large) for _ in range(8)])[0] == "exploding"


@pytest.mark.filterwarnings("ignore:Gradients do not exist")
def test_the_summary_names_an_absent_gradient():
    cut = keras.layers.Lambda(keras.ops.stop_gradient)
    assert diagnoses([keras.layers.Dense(8), cut]) == ["absent", "ok"]


def test_the_summary_names_a_blow_up_between_two_logs():
    words, notes = summary([], rate=1e6, kind=GD, epochs=8)
    assert words == ["exploding"]
    assert "The loss was not finite at update 4" in notes


def test_the_summary_names_frozen_layers():
    assert summary([keras.layers.Dense(8, trainable=False, name="base")]) == (["ok"], "Frozen: net/base")


def test_the_summary_tells_dead_from_vanishing_and_takes_attention_whole():
    norms = {"relu/w": [1, 0, 0, 0], "mix/key/w": [1e-5] * 4, "mix/attention_output/w": [1] * 4}
    norms["net/value/w"] = [1] * 4
    history = {f"{tag}/{name}": norms[name] for tag in ("gradient_norm", "update_ratio") for name in norms}
    rows = [
        line.split() for line in summarize(history, {n: n for n in norms}, [], 1, Loss()).splitlines()[1:4]
    ]
    assert [(row[0], row[-1]) for row in rows] == [("relu", "dead"), ("mix", "ok"), ("net/value", "ok")]


@pytest.mark.checkered
@pytest.mark.parametrize("mode", [*MODES, {"steps_per_execution": 4}], ids=str)
def test_a_large_variables_ratio_in_one_fit_after_another(mode):
    model, norms = slope(GD(1), size=LARGE, start=100.0, **mode), GradientNorms(every=3)
    updates = np.array([1, 3, 6, 9, 12])
    for start in 100, 88:
        fit_rows(model, np.ones((12, LARGE)), norms)
        assert_allclose(norms.history["update_ratio/layer/w"], 1 / (start + 1 - updates), rtol=1e-3)


def test_the_summary_measures_layers_against_all_heads():
    norms = {"trunk/w": [1e4], "price/w": [1e4], "kind/w": [1], "size/w": [1]}
    history = {f"{tag}/{name}": norms[name] for tag in ("gradient_norm", "update_ratio") for name in norms}
    assert "exploding" in summarize(history, {n: n for n in norms}, [], 1, Loss())
    for heads in 2, 3:  # Two of the three may be joined into one output.
        assert summarize(history, {n: n for n in norms}, [], heads, Loss()).count(" ok") == 4


def test_layers_of_one_name_have_a_row_each():
    def block(gain):
        inputs = keras.Input((8,))
        start = keras.initializers.Identity(gain)
        return keras.Model(inputs, keras.layers.Dense(8, kernel_initializer=start, name="fc")(inputs))

    assert summary([block(1), block(1e-5)], rate=0)[0] == ["vanishing", "ok", "ok"]


def test_the_summary_names_a_short_run_that_diverges():
    words, notes = summary([], rate=2, kind=GD, epochs=6)
    assert words == ["exploding"] and "far above its start" in notes


def test_statistics_are_not_frozen():
    assert summary([keras.layers.BatchNormalization(center=False, scale=False)]) == (["ok"], "")


@pytest.mark.parametrize(
    ("norms", "ratios", "head", "loss", "word"),
    [
        ([1, 0, 0, 0], [0.1, np.nan, np.nan, np.nan], 1, Loss(), "NaN"),
        ([1, np.nan, np.nan, np.nan], [0.1, np.nan, np.nan, np.nan], 1, Loss(lost_at=3), "NaN"),
        ([1, 0, 0, 0], [0.1, np.nan, np.nan, np.nan], 1, Loss(lost_at=3, has_risen=True), "exploding"),
        ([1e-7, 0, 0, 0], [0.01, 0, 0, 0], 1, Loss(), "vanishing"),  # Tiny first weights.
        ([0, 1, 0, 0, 0], [0, 0.5, 0, 0, 0], 1, Loss(), "dead"),
        ([1e7, 0, 0, 0], [0.01, 0, 0, 0], 1, Loss(), "exploding"),
        ([1e-5, 1e-5, 1e-5, 0.3], [0.01] * 4, 1e-5, Loss(), "ok"),  # A hard batch for a trained model.
        ([2e4, 1, 1, 1], [30, 0.01, 0.01, 0.01], 1, Loss(), "exploding"),
        ([2e4, 1, 1, 1], [0.01] * 4, 1, Loss(), "ok"),  # Clipped.
        ([1e9, 1e8, 1e7, 1e6], [0.01] * 4, 1e7, Loss(is_fitted=True), "ok"),  # Raw prices.
        ([1e9, 1e8, 1e7, 1e6], [0.01] * 4, 1e7, Loss(), "exploding"),
    ],
)
def test_the_word_for_a_series(norms, ratios, head, loss, word):
    history = {"gradient_norm/a": norms, "update_ratio/a": ratios}
    history |= {"gradient_norm/b": [head] * len(norms), "update_ratio/b": [0.01] * len(norms)}
    assert summarize(history, {"a": "a", "b": "b"}, [], 1, loss).splitlines()[1].split()[-1] == word


def test_the_summary_names_a_rate_that_is_far_too_small():
    assert "try a larger rate" in summary([], rate=1e-8, kind=GD)[1]


@pytest.mark.parametrize(
    ("norms", "ratio", "loss", "note"),
    [
        ([1, 1], 1e-5, Loss(), ""),
        ([1, 1], 1e-5, Loss(is_level=True), "The weights hardly move"),
        ([1, 1], 1e-3, Loss(is_level=True), "The loss hardly fell"),
        ([3e9, 1e7], 1e-3, Loss(is_fitted=True), "The first gradient was 3e+09"),
    ],
)
def test_the_note_below_a_table_that_is_all_ok(norms, ratio, loss, note):
    history = {"gradient_norm/a": norms, "update_ratio/a": [ratio] * 2}
    table, _, notes = summarize(history, {"a": "a"}, [], 1, loss).partition("\n\n")
    assert table.endswith("ok") and notes.partition(".")[0] == note


def test_nan_in_the_data_is_no_blow_up():
    model, norms = parabola(GD()), GradientNorms(every=2)
    targets = np.array([[0], [0], [np.nan], [0]])
    model.fit(np.ones((4, 1)), targets, batch_size=1, shuffle=False, callbacks=[norms], verbose=0)
    assert "NaN: the gradient" in norms.summary() and "smaller rate" not in norms.summary()


def test_a_model_that_is_all_frozen_is_refused():
    model = parabola(GD())
    model.trainable = False
    with pytest.raises(ValueError, match="frozen"):
        fit_ones(model, GradientNorms())


@pytest.mark.skipif(keras.backend.backend() != "torch", reason="Needs PyTorch's modules")
def test_a_wrapped_module_has_its_own_names():
    import torch

    module = torch.nn.Sequential(torch.nn.Linear(1, 2), torch.nn.Linear(2, 1))
    wrapped = keras.layers.TorchModuleWrapper(module, name="net", output_shape=(None, 1))
    model, norms = keras.Sequential([keras.Input((1,)), wrapped]), GradientNorms()
    model.compile(GD(), "mse")
    fit_ones(model, norms)
    assert {"gradient_norm/net/0/weight", "update_ratio/net/1/bias"} <= set(norms.history)
    assert "net/1" in norms.summary()


def test_the_summary_follows_the_data_and_not_the_declarations():
    class Declared(keras.Model):
        def __init__(self):
            super().__init__(name="net")
            self.head = keras.layers.Dense(1, name="head")
            self.body = [keras.layers.Dense(8, "sigmoid") for _ in range(10)]
            self.first = keras.layers.Dense(8, name="first")

        def call(self, x):
            for layer in self.first, *self.body:
                x = layer(x)
            return self.head(x)

    model, norms, x = Declared(), GradientNorms(), np.random.default_rng(0).normal(size=(32, 8))
    model.compile(GD(1e-3), "mse")
    model.fit(x, x[:, 0] + 3, callbacks=[norms], verbose=0)
    model.head.trainable = False  # The summary is of the `fit` as it was.
    rows = [line.split() for line in norms.summary().partition("\n\n")[0].splitlines()]
    assert (rows[1][0], rows[1][-1], rows[-1][0], rows[-1][-1]) == (
        "net/first",
        "vanishing",
        "net/head",
        "ok",
    )


@pytest.mark.parametrize("is_last", [False, True])
def test_the_summary_places_a_models_own_weights_where_it_uses_them(is_last):
    class Own(keras.Model):
        def __init__(self):
            super().__init__(name="net")

        def build(self, shape):
            self.dense, self.w = keras.layers.Dense(2, name="dense"), self.add_weight(shape=(2,))

        def call(self, x):
            return self.dense(x) * self.w if is_last else self.dense(x * self.w)

    model, norms = Own(), GradientNorms()
    model.compile(GD(), "mse")
    model.fit(np.ones((4, 2)), np.ones((4, 2)), callbacks=[norms], verbose=0)
    names = [line.split()[0] for line in norms.summary().splitlines()[1:3]]
    assert names == (["net/dense", "net"] if is_last else ["net", "net/dense"])


@pytest.mark.parametrize(("target", "word"), [(0.5, "dead"), (0.0, "ok")])
def test_the_summary_tells_a_dead_output_from_a_perfect_fit(target, word):
    """One step takes w from 1 to below 0, where the ReLU is off."""
    model, norms = (
        keras.Sequential([keras.Input((1,)), Weights([1.0]), keras.layers.ReLU()]),
        GradientNorms(every=1),
    )
    model.compile(GD(5), "mse")
    model.fit(np.ones((1, 1)), np.full((1, 1), target), epochs=5, callbacks=[norms], verbose=0)
    assert norms.summary().splitlines()[1].split()[-1] == word
