"""On JAX and PyTorch, with a GPU if there is one: runs the test grid, then times the update.

python benchmarks/backends.py [--no-grid]
"""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import timing


def arrays(shapes):
    import keras

    rng = np.random.default_rng(0)
    return [keras.ops.convert_to_tensor(rng.standard_normal(shape, "float32")) for shape in shapes]


def jax_update(optimizer, shapes):
    import jax
    import keras

    variables, gradients = list(map(keras.Variable, arrays(shapes))), arrays(shapes)
    optimizer.build(variables)
    state = [[v.value for v in variables], [v.value for v in optimizer.variables]]
    step = jax.jit(optimizer.stateless_apply, donate_argnums=(0, 2))

    def update():
        state[:] = jax.block_until_ready(step(state[1], gradients, state[0]))

    return update


def jax_copy(size):
    import jax

    state, step = arrays([size]), jax.jit(lambda x: x + 1, donate_argnums=0)
    return lambda: state.append(step(state.pop()).block_until_ready())


def on_torch(action):
    import torch

    def finished():
        with torch.no_grad():
            action()
        if torch.cuda.is_available():
            torch.cuda.synchronize()

    return finished


def torch_update(optimizer, shapes):
    import keras

    variables, gradients = list(map(keras.Variable, arrays(shapes))), arrays(shapes)
    return on_torch(lambda: optimizer.apply(gradients, variables))


def torch_copy(size):
    source, target = arrays([size, size])
    return on_torch(lambda: target.copy_(source))


def torch_fused(shapes):
    import torch

    for kind, options in (torch.optim.SGD, {}), (torch.optim.SGD, {"momentum": 0.9}), (torch.optim.Adam, {}):
        weights = arrays(shapes)
        for weight, gradient in zip(weights, arrays(shapes), strict=True):
            weight.grad = gradient
        yield on_torch(kind(weights, lr=0.01, fused=True, **options).step)


def measure(backend):
    from peers import LARGE, PAIRS, SMALL

    update, copy, target = (jax_update, jax_copy, 1) if backend == "jax" else (torch_update, torch_copy, 2)
    timing.header()
    for name, shapes in ("200 small variables", SMALL), ("25M weights", LARGE):
        times = [timing.in_turn([update(make(), shapes) for make in pair]) for pair in PAIRS]
        timing.report(f"{backend}, {name}, beside Keras", times, target)
        if backend == "torch":
            fused = [
                timing.in_turn([peer, update(ours(), shapes)])
                for peer, (_, ours) in zip(torch_fused(shapes), PAIRS, strict=True)
            ]
            timing.report(f"{backend}, {name}, beside fused `torch.optim`", fused)
    # A copy passes over memory twice; the three updates must pass 3, 5 and 7 times.
    (seconds,) = timing.in_turn([copy(sum(map(np.prod, LARGE)))])
    ideal = [(seconds * passes / 2, ours) for passes, (_, ours) in zip((3, 5, 7), times, strict=True)]
    timing.report(f"{backend}, 25M weights, beside the copy bandwidth", ideal, 0.8)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--measure"]:
        sys.exit(measure(os.environ["KERAS_BACKEND"]))
    grid = [[sys.executable, "-m", "pytest", "-q", "tests/test_same_everywhere.py", "tests/optimizers"]]
    for name in "jax", "torch":
        for command in [*([] if "--no-grid" in sys.argv else grid), [sys.executable, __file__, "--measure"]]:
            subprocess.run(
                command, env=os.environ | {"KERAS_BACKEND": name}, cwd=Path(__file__).parents[1], check=True
            )
