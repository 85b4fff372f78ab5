"""Keeps a run short on two cores. `--all-cases` also runs what these marks leave out."""

import collections

import keras

BACKEND = keras.backend.backend()
HALVES = {"tensorflow": {0}, "jax": {1}}.get(BACKEND, {0, 1})  # PyTorch traces nothing, so it is quick.


def pytest_addoption(parser):
    parser.addoption("--all-cases", action="store_true", help="also run the slow cases and the whole grids")


def pytest_configure(config):
    config.addinivalue_line("markers", "checkered: a grid, of which a backend runs every other cell")
    config.addinivalue_line("markers", "slow(*backends): left out on these backends, or on all")


def pytest_collection_modifyitems(config, items):
    places = collections.defaultdict(dict)

    def colour(item):
        axes = [places[item.function, axis] for axis in range(len(item.callspec._idlist))]
        names = zip(axes, item.callspec._idlist, strict=True)
        return sum(seen.setdefault(name, len(seen)) for seen, name in names) % 2

    def is_left_out(item):
        if item.get_closest_marker("checkered") and colour(item) not in HALVES:
            return True
        slow = item.get_closest_marker("slow")
        return slow is not None and BACKEND in (slow.args or [BACKEND])

    if not config.getoption("all_cases"):
        left_out = list(filter(is_left_out, items))
        config.hook.pytest_deselected(items=left_out)
        items[:] = [item for item in items if item not in left_out]
