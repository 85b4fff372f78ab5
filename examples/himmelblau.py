"""All four minima of Himmelblau's function, from random starts that run together."""

from collections import Counter

from keras_gd import minimize_many, random_starts


def himmelblau(point):
    x, y = point
    return (x**2 + y - 11) ** 2 + (x + y**2 - 7) ** 2


many = minimize_many(himmelblau, random_starts([(-5, 5), (-5, 5)], 200, seed=0))
minima = Counter(tuple(result.x.round(5)) for result in many.results if result.success)

for (x, y), count in sorted(minima.items()):
    print(f"({x:8.5f}, {y:8.5f}) from {count} starts")
