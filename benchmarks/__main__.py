"""Times every feature beside its peer, and prints the tables of docs/timings.md.

python -m benchmarks [suite[.part] ...] [--backend NAME ...] [--grid]
"""

import argparse
import importlib
import os
import subprocess
import sys

from benchmarks import timing

EVERYWHERE = ("tensorflow", "jax", "torch")
SUITES = {
    "update": EVERYWHERE,
    "training": EVERYWHERE,
    "callbacks": EVERYWHERE,
    "minimize": ("tensorflow",),
    "calculus": ("tensorflow",),
    "plots": ("tensorflow",),
    "footprint": EVERYWHERE,
    "growth": EVERYWHERE,
}
GRID = "-m", "pytest", "-q", "--all-cases", "tests/test_same_everywhere.py", "tests/optimizers"


def measure(name):
    suite, _, part = name.partition(".")
    module = importlib.import_module(f"benchmarks.speed.{suite}")
    parts = {function.__name__: function for function in module.PARTS}
    if part and part not in parts:
        sys.exit(f"On this backend, the parts of {suite} are {', '.join(parts)}.")
    print(
        f"\n## {suite.capitalize()} on {os.environ['KERAS_BACKEND']}\n\n{' '.join(module.__doc__.split())}\n"
    )
    timing.print_row(*getattr(module, "COLUMNS", timing.COLUMNS), is_header=True)
    for function in [parts[part]] if part else parts.values():
        print(f"{suite}.{function.__name__}: {timing.once(function):.0f} s", file=sys.stderr)


def python(backend, *arguments):
    """Keras has one backend in a process, and a new process has no earlier suite's caches."""
    return subprocess.run(
        [sys.executable, *arguments], env=os.environ | {"KERAS_BACKEND": backend}
    ).returncode


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", default=SUITES, metavar="suite[.part]", help=", ".join(SUITES))
    parser.add_argument("--backend", nargs="+", choices=EVERYWHERE, default=EVERYWHERE)
    parser.add_argument("--grid", action="store_true", help="first run the test grid on each backend")
    parser.add_argument("--measure", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.measure:
        sys.exit(measure(options.measure))
    if unknown := [name for name in options.names if name.partition(".")[0] not in SUITES]:
        parser.error(f"the suites are {', '.join(SUITES)}, not {', '.join(unknown)}")
    failures = [python(backend, *GRID) for backend in options.backend if options.grid]
    for name in options.names:
        for backend in SUITES[name.partition(".")[0]]:
            if backend in options.backend:
                failures.append(python(backend, "-m", "benchmarks", "--measure", name))
    sys.exit(any(failures))
