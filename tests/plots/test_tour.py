"""Runs the tour's scripts, and checks their tables against values worked out by hand."""

import math
import runpy
import sys
from pathlib import Path

import pytest
from matplotlib import pyplot

from keras_gd.plots import surface

ROOT = Path(__file__).parents[2]
SCRIPTS = ROOT / "examples" / "tour"


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(surface, "GRID", 21)
    monkeypatch.syspath_prepend(SCRIPTS)

    def run(script, pictures=(), argument=tmp_path):
        monkeypatch.setattr(sys, "argv", [script, str(argument)])
        names = runpy.run_path(str(SCRIPTS / f"{script}.py"))
        assert {path.name for path in tmp_path.iterdir()} == {f"tour_{name}.png" for name in pictures}
        for path in tmp_path.iterdir():
            assert pyplot.imread(path).std() > 0.05
            assert f"images/{path.name}" in (ROOT / "docs" / "tour.md").read_text("utf-8")
        rows = [line.strip("| ").split(" | ") for line in capsys.readouterr().out.splitlines()]
        return {row[0]: row[1:] for row in reversed(rows)}, names

    yield run
    sys.modules.pop("common", None)


def test_directions(run):
    rows, _ = run("directions", ["directions"])
    for angle in 0, 45, 90, 180:
        slope = math.hypot(2.5, 3) * math.cos(math.radians(angle))
        assert float(rows[f"{angle}°"][0]) == pytest.approx(slope, abs=1e-4)


def test_matrices(run):
    _, names = run("matrices")
    assert names["hessian"][2, 1] == pytest.approx(math.cos(6) - 6 * math.sin(6))
    assert names["jacobian"].tolist() == [[2, 3], [1, 0], [0, 5]]


def test_rates(run):
    rows, _ = run("rates", ["starts", "rates"])
    for rate in 0.005, 0.15, 0.21:
        expected = 9 * (1 - 2 * rate) ** 100 + 5 * (1 - 10 * rate) ** 100
        assert float(rows[f"ε = {rate}"][0]) == pytest.approx(expected, rel=0.01)


def test_stopping(run):
    rows, _ = run("stopping")
    # Update k moves w by 0.09·0.91^(k−1).
    assert rows["as it is"][2] == str(math.ceil(math.log(1e-6 / 0.09, 0.91)) + 1)
    assert "early" in rows["f × 1e-6"][0] and rows["f × 1e-6"][1] == rows["as it is"][1]
    assert rows["noisy f and gradient"][:5] == ["**never**"] * 5


def test_valleys(run):
    rows, _ = run("valleys", ["momentum", "adaptive"])
    assert float(rows["β = 0, ε = 0.015"][1]) == pytest.approx(6.25 * 0.985**1000, rel=0.05)
    assert int(rows["β = 0.9, ε = 0.15"][0]) < int(rows["β = 0, ε = 0.015"][0])
    assert float(rows["AdaptiveGD(0.1)"][1]) < 1e-6 < float(rows["GD(0.00015)"][1])


def test_three_ways(run):
    rows, _ = run("three_ways", argument=10)
    errors, calls = zip(*(map(float, cell.split(", ")) for cell in rows["10"]), strict=True)
    assert calls == (2, 2, 10 + 11, 20 + 11)
    assert all(error < limit for error, limit in zip(errors, [1e-14, 1e-14, 1e-6, 1e-8], strict=True))


def test_noise_and_kinks(run):
    rows, _ = run("noise_and_kinks", ["noise", "kink"])
    # A coordinate of curvature c settles at a mean f of ε·σ²/(2·(2 − ε·c)).
    assert float(rows["GD(0.1)"][1]) == pytest.approx(0.2 / 1.8 + 0.2 / 1.6, rel=0.3)
    assert float(rows["Subgradient()"][1]) < 1e-8 < float(rows["GD(0.07)"][1])
