import re
import runpy

from examples import quickstart
from tests.events import read_scalars


def test_quickstart(tmp_path, capsys):
    quickstart.main(tmp_path)
    output = capsys.readouterr().out
    rows = re.findall(r"(\w+) +converged +(\d+) +([\d.]+)%", output)
    assert [name for name, _, _ in rows] == ["GD", "Momentum", "AdaptiveGD"]
    assert all(int(epochs) < 500 and float(accuracy) >= 96 for _, epochs, accuracy in rows)
    (folder,) = tmp_path.iterdir()
    assert f"--logdir {folder}" in output
    assert len(read_scalars(folder / "GD")) == 10


def test_tape_loop(capsys):
    runpy.run_path("examples/tape_loop.py")
    assert re.match(r"converged after \d+ updates at \[1\. 1\.\]", capsys.readouterr().out)
