"""`DistributedDataParallel` in two real processes on loopback, beside one with the same global batch."""

import json
import os
import subprocess
import sys

import pytest

WORKER = """
import json, sys
import keras, numpy as np, torch
from keras_gd import GD, Momentum, stop
from keras_gd.callbacks import GradientNorms, ReduceWhen, Rollback, StopWhen
from tests.models import iterations, regression

folder, rank = sys.argv[1], int(sys.argv[2])

def runs(share, log_dir):
    noisy = stop.no_improvement(0.1, steps=3)
    for optimizer, callback in [
        (GD(0.05), StopWhen(noisy, every=1)),
        (GD(0.05), StopWhen(noisy, every=1, monitor="mae")),
        (GD(0.05), ReduceWhen(noisy, every=1)),
        (Momentum(8.0), Rollback()),
        (GD(0.05), GradientNorms(log_dir)),
    ]:
        model, x, y = regression(optimizer, metrics=["mae"])
        x, y = x[share], y[share]
        model.fit(x, y, batch_size=len(x) // 2, epochs=20, shuffle=False, verbose=0, callbacks=[callback])
        yield from [iterations(model), float(optimizer.learning_rate), float(model.get_weights()[0].sum())]

alone = list(runs(slice(None), None))
torch.distributed.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=2)
print(json.dumps([alone, list(runs(slice(rank, None, 2), f"{folder}/logs"))]))
torch.distributed.destroy_process_group()
"""


@pytest.mark.skipif(sys.platform != "linux", reason="names Linux's loopback interface")
def test_two_processes_decide_as_one(tmp_path):
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": "", "GLOO_SOCKET_IFNAME": "lo"}
    command = [sys.executable, "-c", WORKER, tmp_path]
    workers = [subprocess.Popen([*command, rank], env=environment, stdout=subprocess.PIPE) for rank in "01"]
    try:
        (alone, first), (_, second) = (json.loads(worker.communicate(timeout=240)[0]) for worker in workers)
    finally:
        for worker in workers:
            worker.kill()
    assert first == second == pytest.approx(alone, rel=1e-3)
    assert max(alone[0], alone[3]) < 40 and alone[7] < 0.05 and alone[10] < 8  # Each callback has acted.
    assert len(list((tmp_path / "logs").iterdir())) == 1
