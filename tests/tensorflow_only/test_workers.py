"""Two real processes on loopback."""

import contextlib
import json
import os
import socket
import subprocess
import sys
from types import SimpleNamespace

import pytest
from numpy.testing import assert_allclose

from examples.several_machines import train
from tests.events import read_scalars
from tests.models import iterations

WORKER = """
import json, os, signal, sys
import keras, tensorflow as tf
from examples.several_machines import MultiWorkerStrategy, train
from keras_gd import GD

strategy, (folder, last_epoch) = MultiWorkerStrategy(), sys.argv[1:]

with strategy.scope():
    w, gd = tf.Variable([0.0, 0.0]), GD(1, clipnorm=1)

@tf.function
def step():
    replica = tf.distribute.get_replica_context().replica_id_in_sync_group
    gd.apply([tf.gather([[3.0, 0.0], [0.0, 4.0]], replica)], [w])

strategy.run(step)

def die(epoch, logs):
    if epoch > int(last_epoch):
        strategy.reduce("SUM", strategy.run(lambda: tf.constant(1.0)), None)  # Both have their backup.
        os.kill(os.getpid(), signal.SIGKILL)

model = train(strategy, folder, keras.callbacks.LambdaCallback(on_epoch_begin=die))
weights, updates = model.get_weights()[0].ravel().tolist(), int(model.optimizer.iterations.numpy())
loop, epochs = w.numpy().tolist(), model.history.epoch
print(json.dumps({"loop": loop, "weights": weights, "updates": updates, "epochs": epochs}))
"""


def free_address():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return f"127.0.0.1:{listener.getsockname()[1]}"


def run(count, folder, last_epoch=99):
    cluster, workers = {"worker": [free_address() for _ in range(count)]}, []
    try:
        for index in range(count):
            config = json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}})
            environment = os.environ | {
                "TF_CONFIG": config,
                "no_proxy": "127.0.0.1",
                "CUDA_VISIBLE_DEVICES": "",
            }
            command = [sys.executable, "-c", WORKER, folder, str(last_epoch)]
            workers.append(subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True))
        outputs = [worker.communicate(timeout=240)[0] for worker in workers]
    finally:
        for worker in workers:
            worker.kill()
    return [json.loads(output.splitlines()[-1]) for output in outputs if output]


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGKILL")
def test_two_workers_equal_one_also_when_killed_and_resumed(tmp_path):
    one_device = SimpleNamespace(scope=contextlib.nullcontext, cluster_resolver=SimpleNamespace(task_id=0))
    alone = train(one_device, tmp_path / "one")
    assert run(2, tmp_path / "two", last_epoch=1) == []
    first, second = run(2, tmp_path / "two")
    assert first == second
    assert_allclose(first["loop"], [-0.6, -0.8], rtol=1e-6)
    assert first["epochs"] == alone.history.epoch[2:]
    assert first["updates"] == iterations(alone) < 80
    assert_allclose(first["weights"], alone.get_weights()[0].ravel(), atol=1e-5)
    assert len(list((tmp_path / "two" / "logs").iterdir())) == 2  # The chief's two lives.
    expected, norms = (
        read_scalars(tmp_path / name / "logs")["gradient_norm/global"] for name in ("one", "two")
    )
    assert_allclose([norms[step] for step in expected], list(expected.values()), atol=1e-4)


@pytest.mark.slow
def test_a_cluster_of_one(tmp_path):
    (alone,) = run(1, tmp_path)
    assert_allclose(alone["weights"], [1, -2, 0.5], atol=0.1)
