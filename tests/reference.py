"""The update rules in plain NumPy, straight from their equations."""

import numpy as np


class Reference:
    d = 1.0  # The rate that `AutoGD` finds.

    def __init__(self, w, learning_rate, **settings):
        self.w = np.array(w, np.result_type(np.asarray(w), np.float64))
        self.rate, self.settings = learning_rate, settings
        self.m, self.v, self.t = np.zeros_like(self.w), np.zeros(self.w.shape), 0

    def apply(self, g, rows=None):
        """One update. With `rows`, the other rows keep their weights and state."""
        old = self.w, self.m, self.v
        self.t += 1
        decayed = self.w * (1 - self.rate * self.d * self.settings.get("weight_decay", 0))
        self.w = decayed + self.move(np.asarray(g, self.w.dtype))
        if rows is not None:
            unused = ~np.isin(np.arange(len(self.w)), rows)
            for new, before in zip((self.w, self.m, self.v), old, strict=True):
                new[unused] = before[unused]
        return self.w


class GD(Reference):
    def move(self, g):
        return -self.rate * g


class Momentum(Reference):
    def move(self, g):
        beta = self.settings.get("beta", 0.9)
        self.m = beta * self.m - (1 - beta) * self.rate * g
        return beta * self.m - (1 - beta) * self.rate * g if self.settings.get("nesterov") else self.m


class AdaptiveGD(Reference):
    def move(self, g):
        settings = {"rho": 0.999, "beta": 0.9, "epsilon": 1e-7} | self.settings
        rho, beta = settings["rho"], settings["beta"]
        self.v = self.v + abs(g) ** 2 if rho is None else rho * self.v + (1 - rho) * abs(g) ** 2
        self.m = beta * self.m + (1 - beta) * g
        v_hat = self.v if rho is None else self.v / (1 - rho**self.t)
        self.rates = self.rate / (np.sqrt(v_hat) + settings["epsilon"])
        return -self.rates * self.m / (1 - beta**self.t)


class AutoGD(Reference):
    """Prodigy's Adam form, as published: each gradient is weighted by d."""

    d, r, s = 1e-6, 0.0, 0.0

    def move(self, g):
        rho, beta, d = 0.999, 0.9, self.d
        gamma = self.rate * np.sqrt(1 - rho**self.t) / (1 - beta**self.t)
        self.start = self.w if self.t == 1 else self.start
        self.m = beta * self.m + (1 - beta) * d * g
        self.v = rho * self.v + (1 - rho) * d**2 * abs(g) ** 2
        self.r = np.sqrt(rho) * self.r + gamma * d**2 * np.vdot(g, self.start - self.w).real
        self.s = np.sqrt(rho) * self.s + gamma * d**2 * g
        self.d = max(d, self.r / np.abs(self.s).sum())
        return -gamma * d * self.m / np.sqrt(self.v)


RULES = {
    "gd": ("GD", {}),
    "momentum": ("Momentum", {"beta": 0.8}),
    "nesterov": ("Momentum", {"nesterov": True}),
    "adam": ("AdaptiveGD", {"epsilon": 1e-3}),
    "rmsprop": ("AdaptiveGD", {"beta": 0, "rho": 0.9}),
    "adagrad": ("AdaptiveGD", {"beta": 0, "rho": None}),
}
MAIN_RULES = ["gd", "momentum", "adam"]


def optimizer(rule, learning_rate=0.1, **options):
    import keras_gd

    name, settings = RULES[rule]
    return getattr(keras_gd, name)(learning_rate, **settings, **options)


def reference(rule, w, learning_rate=0.1, **options):
    name, settings = RULES[rule]
    return globals()[name](w, learning_rate, **settings, **options)
