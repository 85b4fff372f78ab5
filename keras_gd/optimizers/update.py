"""One call of `apply`, on any backend: unscale, accumulate, clip, step, average, count."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from keras_gd.backends import backend
from keras_gd.backends.base import Cell, Rows, entries
from keras_gd.optimizers import target as one
from keras_gd.optimizers.rule import State, UpdateRule
from keras_gd.optimizers.target import Scalars, Target
from keras_gd.support.arrays import NUMPY, Array, real_dtype

xp = backend.xp


class Options(NamedTuple):
    """The optimizer's attributes of these names."""

    lazy: bool
    weight_decay: float | None
    clipnorm: float | None
    global_clipnorm: float | None
    clipvalue: float | None
    use_ema: bool
    ema_momentum: float
    ema_overwrite_frequency: int | None
    loss_scale_factor: float | None
    gradient_accumulation_steps: int | None

    @property
    def are_plain(self) -> bool:
        extras = self.weight_decay, self.clipnorm, self.global_clipnorm, self.clipvalue, self.use_ema
        return not (any(extras) or self.loss_scale_factor or self.gradient_accumulation_steps)


class Step(NamedTuple):
    target: Target
    gradient: Array | Rows
    mask: Array | None = None


@dataclasses.dataclass(eq=False, repr=False)
class Update:
    rule: UpdateRule
    options: Options
    targets: Sequence[Target]  # All that the optimizer was built for.
    constraints: dict[Target, Callable[[Array], Array]]
    frozen: Sequence[Target]  # They move only by a gradient of the same call.
    calls: Cell
    shared: Sequence[Cell]

    @property
    def cells(self) -> list[Cell]:
        own = (
            cell for t in self.targets for cell in (*t.cells, t.average, t.total, t.used) if cell is not None
        )
        return [self.calls, *self.shared, *own]

    @functools.cached_property
    def _eager_runner(self) -> Callable[[tuple[Target, ...]], Callable[..., None]]:
        return functools.lru_cache(maxsize=16)(self._new_eager_runner)

    def runner(self, targets: tuple[Target, ...]) -> Callable[..., None]:
        """`run` for these targets, in the form that is cheapest now. Constraints are users' code, which may
        not be traceable."""
        if self.constraints or backend.is_tracing():
            return functools.partial(self.run, targets)
        return self._eager_runner(targets)

    def _new_eager_runner(self, targets: tuple[Target, ...]) -> Callable[..., None]:
        """A traced update is far cheaper than many ops, but no cheaper than one kernel a variable."""
        dtypes = {target.dtype for target in targets}
        if self.options.are_plain and self.rule.has_kernel and all(map(backend.fuses, dtypes)):
            return functools.partial(self._run_kernel if len(dtypes) == 1 else self.run, targets)
        return backend.compiled(lambda gradients, rate: self.run(targets, gradients, rate), self.cells)

    def _run_kernel(self, targets: Sequence[Target], gradients: Sequence[Array | Rows], rate: Array) -> None:
        """The scalars are computed on the host, where an operation costs far less than an eager one."""
        if Rows in map(type, gradients):
            self.run(targets, gradients, rate)
            return
        t, number = backend.read(self.calls) + 1, np.dtype(targets[0].dtype).type
        kernel = self.rule.kernel(
            NUMPY, self.rule.coefficients(NUMPY, number(float(rate)), number(int(t)), ())
        )
        backend.run_kernel(kernel, [target.cells for target in targets], gradients)
        backend.write(self.calls, t)

    def run(self, targets: Sequence[Target], gradients: Sequence[Array | Rows], rate: Array) -> None:
        steps = list(map(Step, targets, gradients))
        if self.options.loss_scale_factor:
            steps = [_mapped(step, lambda g: g / self.options.loss_scale_factor) for step in steps]
        calls = backend.read(self.calls) + 1
        if batches := self.options.gradient_accumulation_steps:
            self._accumulate(steps)
            release = functools.partial(self._release, set(targets), rate, calls // batches)
            backend.when(calls % batches == 0, release, self.cells)
        else:
            self._update(steps, rate, calls)
        with backend.after([backend.read(target.weight) for target in self.constraints]):
            backend.write(self.calls, calls)

    def _accumulate(self, steps: list[Step]) -> None:
        for target, g, _ in steps:
            backend.write(target.total, backend.read(target.total) + backend.dense(g, target.shape))
            if target.used is not None:
                used = xp.cast(backend.used_rows(g, target.shape), "float32") if isinstance(g, Rows) else 1.0
                backend.write(target.used, backend.read(target.used) + used)

    def _release(self, present: set[Target], rate: Array, t: Array) -> None:
        steps = []
        for target in self._unfrozen(present):
            total, mask = backend.read(target.total), None
            if target.used is not None:
                mask = backend.read(target.used) > 0
            elif target not in present:
                mask = xp.sum(xp.abs(total)) != 0  # It may have had a gradient earlier in this update.
            steps.append(Step(target, total / self.options.gradient_accumulation_steps, mask))
        self._update(steps, rate, t)
        for cell in (cell for target in self.targets for cell in (target.total, target.used)):
            if cell is not None:
                backend.write(cell, xp.zeros_like(backend.read(cell)))

    def _unfrozen(self, present: set[Target]) -> list[Target]:
        idle = set(self.frozen) - present
        return [target for target in self.targets if target not in idle]

    def _update(self, steps: list[Step], rate: Array, t: Array) -> None:
        steps = self._clipped(steps)
        shared = tuple(map(backend.read, self.shared))
        present = {step.target for step in steps}
        touched = self.targets if shared else [step.target for step in steps]  # Sums span them all.
        dtypes = [target.working_dtype for target in touched] + [backend.widest] * bool(shared)
        scalars = {dtype: self._scalars(dtype, rate, t, *shared) for dtype in dict.fromkeys(dtypes)}
        sums = self._move(steps, scalars)
        if shared:
            absent = [target for target in self.targets if target not in present]
            sums += [one.rest(self.rule, target, scalars[target.working_dtype]) for target in absent]
            totals = tuple(
                sum(xp.cast(x, backend.widest) for x in column)
                for column in zip(*filter(None, sums), strict=True)
            )
            one.write(
                tuple(self.shared),
                self.rule.advance(xp, shared, totals, scalars[backend.widest].coefficients),
            )
        if self.options.use_ema:
            self._average(t, present)

    def _scalars(self, dtype: str, *numbers: Array) -> Scalars:
        rate, t, *shared = (xp.cast(x, real_dtype(dtype)) for x in numbers)
        coefficients, decay = self.rule.coefficients(xp, rate, t, tuple(shared)), self.options.weight_decay
        return Scalars(coefficients, decay * self.rule.step_size(rate, coefficients) if decay else None)

    def _clipped(self, steps: list[Step]) -> list[Step]:
        options = self.options
        if limit := options.clipvalue:
            return [_mapped(step, functools.partial(xp.clip, limit=limit)) for step in steps]
        if not (limit := options.clipnorm or options.global_clipnorm):
            return steps
        norms = backend.norms([entries(step.gradient) for step in steps])
        if options.global_clipnorm:
            factors = [limit / xp.maximum(backend.norms([norms])[0], limit)] * len(steps)
        else:
            factors = xp.unstack(limit / xp.maximum(norms, limit))
        return [_mapped(s, functools.partial(xp.scale, f)) for s, f in zip(steps, factors, strict=True)]

    def _move(self, steps: list[Step], scalars: dict[str, Scalars]) -> list[State]:
        """Moves each variable by the cheapest way that is exact for it, and returns the rule's sums."""
        rule, lazy, sums, allowed = self.rule, self.options.lazy, [], []
        alike: dict[tuple[str, bool], list[Step]] = {}
        moves: list[Callable[[], State | None]] = []

        def scalars_of(target: Target) -> Scalars:
            own = scalars[target.working_dtype]
            return own if target.decays else Scalars(own.coefficients, None)

        for target, g, mask in steps:
            constraint = self.constraints.get(target)
            if isinstance(g, Rows):
                if constraint is None and one.stays_sparse(rule, target, lazy):
                    moves.append(
                        functools.partial(one.step_sparse, rule, target.cells, g, scalars_of(target), lazy)
                    )
                    continue
                mask = backend.used_rows(g, target.shape) if lazy else None
                g = backend.dense(g, target.shape)
            if constraint is not None:
                # Users' code may fail, so it all runs before the first write.
                values = tuple(map(backend.read, target.cells))
                values, own_sums = one.new_values(rule, values, g, scalars_of(target), mask, constraint)
                moves.append(functools.partial(one.write, target.cells, values))
                sums.append(own_sums)
                allowed.append(values[0])
            elif mask is not None:
                moves.append(functools.partial(one.step_alone, rule, target, g, scalars_of(target), mask))
            else:
                alike.setdefault((target.dtype, target.decays), []).append(Step(target, g))
        with backend.after(allowed):
            for group in alike.values():
                targets, gradients, _ = zip(*group, strict=True)
                sums += one.step_alike(rule, targets, gradients, scalars_of(targets[0]))
            return sums + list(filter(None, [move() for move in moves]))

    def _average(self, t: Array, present: set[Target]) -> None:
        share = xp.where(t == 1, 1.0, backend.tensor(1 - self.options.ema_momentum, backend.widest))
        for target in self.targets:
            backend.call(
                _blend, target.working_dtype, target.average, target.weight, share, large=target.large
            )
        if frequency := self.options.ema_overwrite_frequency:
            overwrite_with_averages(self._unfrozen(present), t % frequency == 0)


def overwrite_with_averages(targets: Sequence[Target], condition: Array) -> None:
    def overwrite() -> None:
        for target in targets:
            backend.restore(target.weight, xp.cast(backend.read(target.average), target.dtype))

    backend.when(
        condition, overwrite, [cell for target in targets for cell in (target.weight, target.average)]
    )


def _blend(dtype: str, average: Cell, weight: Cell, share: Array) -> None:
    old = backend.read(average)
    backend.write(average, old + xp.scale(share, xp.cast(backend.read(weight), dtype) - old))


def _mapped(step: Step, function: Callable[[Array], Array]) -> Step:
    g = step.gradient
    return step._replace(gradient=Rows(g.ids, function(g.values)) if isinstance(g, Rows) else function(g))
