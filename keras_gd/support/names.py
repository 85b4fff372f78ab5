"""Variables' names, for tags and messages."""

from collections import Counter
from collections.abc import Iterable

from keras_gd.support.arrays import Variable


def variable_name(variable: Variable) -> str:
    return getattr(variable, "path", None) or variable.name.removesuffix(":0")


def distinct_names(variables: Iterable[Variable]) -> list[str]:
    """The variables' paths, with `_1`, `_2`, ... after one that is taken."""
    names: dict[str, None] = {}
    repeats: Counter[str] = Counter()
    for variable in variables:
        name = path = variable_name(variable)
        while name in names:
            repeats[path] += 1
            name = f"{path}_{repeats[path]}"
        names[name] = None
    return list(names)
