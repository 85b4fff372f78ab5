"""Variables' names, for tags and messages."""

from collections import Counter
from collections.abc import Iterable, Mapping

from keras_gd.support.arrays import Variable


def variable_name(variable: Variable) -> str:
    return getattr(variable, "path", None) or variable.name.removesuffix(":0")


def path_of(variable: Variable, better: Mapping[int, str]) -> str:
    return better.get(id(variable)) or variable_name(variable)


def distinct(paths: Iterable[str]) -> list[str]:
    """With `_1`, `_2`, ... after a path that is taken."""
    names: dict[str, None] = {}
    repeats: Counter[str] = Counter()
    for path in paths:
        name = path
        while name in names:
            repeats[path] += 1
            name = f"{path}_{repeats[path]}"
        names[name] = None
    return list(names)
