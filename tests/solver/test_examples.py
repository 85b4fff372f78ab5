"""The examples run, and reach their known answers."""

import pathlib
import runpy

import pytest
import scipy.stats

EXAMPLES = pathlib.Path(__file__).parents[2] / "examples"


def run(name):
    return runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")


def test_gamma_fit():
    example = run("gamma_fit")
    shape, _, scale = scipy.stats.gamma.fit(example["data"], floc=0)
    assert example["result"].success
    assert example["result"].x == pytest.approx({"shape": shape, "scale": scale})


def test_median_regression():
    median = run("median_regression")["median"]
    assert median.success and median.x == pytest.approx({"slope": 2, "intercept": 1}, abs=0.15)


def test_himmelblau():
    minima = run("himmelblau")["minima"]
    assert len(minima) == 4 and (3, 2) in minima and minima.total() == 200


def test_physics_informed():
    errors = run("physics_informed")["errors"]
    assert errors["LBFGS"] < min(1e-4, errors["AdaptiveGD"] / 10)
