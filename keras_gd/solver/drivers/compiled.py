"""Many ticks of the loop in one call of XLA."""

import dataclasses
import math
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from keras_gd.optimizers.rule import UpdateRule
from keras_gd.problem import graphs
from keras_gd.solver.arrays import SYMBOLIC, like, mapped
from keras_gd.solver.loop import Loop, Run
from keras_gd.solver.methods.base import Point
from keras_gd.support.arrays import Array

CHUNK_SECONDS = 0.2  # Ctrl-C is not seen during a chunk.


@dataclasses.dataclass
class _Program:
    function: Any
    ticks: int  # That a chunk may take, as the latest chunks have shown.


_programs: graphs.Recent[_Program] = graphs.Recent(16)


class Chunk(NamedTuple):
    run: Run
    ticks: Array
    lowest: Array  # Of the finite values of f.
    rows: Any  # If a path is kept, for each tick: the iteration, f, the gradient's norm, and x.


class CannotCompile(Exception):
    """Says why."""


class Compiled:
    """The loop stays lean: it keeps no best point, and leaves all but two tests of f to its caller."""

    def __init__(self, loop: Loop, run: Run, rows: int, ticks: int) -> None:
        values: list[Array] = []
        layout = _described(dataclasses.replace(loop, xp=SYMBOLIC), values)
        self._settings = [tf.convert_to_tensor(value) for value in values]
        self._run, self._tensors = run, _as_tensors(run)
        self._rows = rows
        self._lowest: tuple[float, Run, int] | None = None
        shapes = tuple((x.dtype, tuple(x.shape)) for x in tf.nest.flatten([self._settings, self._tensors]))
        self._program = _programs.get((layout, shapes, rows), lambda: _Program(self._traced(layout), ticks))

    def _traced(self, layout: Any) -> Any:
        rows = self._rows

        def program(settings: list[tf.Tensor], run: Run, limits: tf.Tensor) -> Chunk:
            return _chunk(_rebuilt(layout, iter(settings)), run, limits[0], limits[1], limits[2], rows)

        inputs = self._settings, self._tensors, tf.zeros(3, tf.float64)
        specs = tf.nest.map_structure(lambda x: tf.TensorSpec(x.shape, x.dtype), inputs)
        traced = tf.function(program, autograph=False, jit_compile=True).get_concrete_function(*specs)
        traced(*inputs)  # XLA compiles, or refuses, at the first call.
        return traced

    def _call(self, run: Run, ticks: int, floor: float, ceiling: float) -> Chunk:
        """Past TensorFlow's check of the arguments, which `_traced` has passed for these shapes."""
        limits = tf.constant(np.array([ticks, floor, ceiling], float))
        function = self._program.function
        inputs = [*self._settings, *tf.nest.flatten(run), limits, *function.captured_inputs]
        return function.inference_fn.call_preflattened(inputs)

    def advance(self, run: Run, most: float, floor: float, ceiling: float) -> Chunk:
        """Up to `most` ticks, for as long as no rule holds and f stays between `floor` and `ceiling`."""
        before = self._tensors if run is self._run else _as_tensors(run)
        ticks, began = int(min(most, self._program.ticks, self._rows or math.inf)), time.perf_counter()
        tensors = self._call(before, ticks, floor, ceiling)
        chunk = _as_arrays(tensors)
        if chunk.ticks == self._program.ticks:
            growth = min(CHUNK_SECONDS / (time.perf_counter() - began), 30)
            self._program.ticks = min(max(1, int(growth * ticks)), 2**30)
        if self._lowest is None or chunk.lowest < self._lowest[0]:
            self._lowest = chunk.lowest, before, int(chunk.ticks)
        self._run, self._tensors = chunk.run, tensors.run
        return chunk

    def best(self, known: Point) -> Point:
        """The lowest point. If a chunk passed one below `known`, that chunk is replayed up to it."""
        if self._lowest is None or not self._lowest[0] < known.f:
            return known
        lowest, before, ticks = self._lowest
        point = _as_arrays(self._call(before, ticks, lowest, math.inf).run.point)
        return point if point.f < known.f else known


def _chunk(loop: Loop, run: Run, most: tf.Tensor, floor: tf.Tensor, ceiling: tf.Tensor, rows: int) -> Chunk:
    xp, rejects = loop.xp, loop.method.reads_f

    def ticks(chunk: Chunk) -> tf.Tensor:
        """Each scalar in the loop is one more kernel, so updates double as ticks if they can."""
        return chunk.ticks if rejects else chunk.run.record.iteration - run.record.iteration

    def goes_on(chunk: Chunk) -> tf.Tensor:
        f, has_ended = chunk.run.point.f, chunk.run.stuck | loop.holds(chunk.run)
        return (ticks(chunk) < most) & (f > floor) & (f <= ceiling) & ~has_ended

    def step(chunk: Chunk) -> tuple[Chunk]:
        new, path = like(chunk.run, loop.tick(chunk.run)), chunk.rows
        x, f, _ = new.point
        if rows:
            scalars = [new.record.iteration, f, xp.norm(loop.space.free_gradient(xp, new.point))]
            path = xp.with_row(path, ticks(chunk), tf.concat([scalars, xp.cast(x, "float64")], 0))
        lowest = xp.where((f < chunk.lowest) & (f > -math.inf), f, chunk.lowest)
        return (Chunk(new, chunk.ticks + 1 if rejects else chunk.ticks, lowest, path),)

    path = tf.zeros([rows, 3 + run.point.x.shape[0]], tf.float64) if rows else ()
    (last,) = tf.while_loop(goes_on, step, (Chunk(run, tf.constant(0, tf.float64), run.point.f, path),))
    return last._replace(ticks=tf.cast(ticks(last), tf.int32))


def _as_tensors(tree: Any) -> Any:
    return mapped(lambda leaf: tf.constant(np.asarray(leaf)), tree)


def _as_arrays(tree: Any) -> Any:
    return mapped(lambda leaf: np.asarray(leaf)[()], tree)


def _described(node: Any, values: list[Array]) -> Any:
    """A hashable account of a loop's code. Its numbers and tensors go to `values`, to be passed in, so that
    one program serves every rate, threshold, bound and captured variable."""
    if isinstance(node, graphs.Graph) and not node.suits_xla:
        raise CannotCompile("XLA would skip its assertions")
    if isinstance(node, tf.Tensor | np.ndarray) or type(node) in (int, float):
        values.append(np.float64(node) if type(node) in (int, float) else node)
        return _Input
    if isinstance(node, tuple):
        return type(node), tuple(_described(child, values) for child in node)
    if dataclasses.is_dataclass(node) and not isinstance(node, UpdateRule | graphs.Graph):
        return type(node), tuple(_described(getattr(node, f.name), values) for f in dataclasses.fields(node))
    if callable(node):
        raise CannotCompile("its optimizer runs Python code at each update")
    return node


def _rebuilt(layout: Any, values: Iterator[tf.Tensor]) -> Any:
    if not isinstance(layout, tuple):
        return next(values) if layout is _Input else layout
    kind, children = layout[0], [_rebuilt(child, values) for child in layout[1]]
    if issubclass(kind, tuple):
        return kind(*children) if hasattr(kind, "_fields") else kind(children)
    node = object.__new__(kind)  # Its constructor would check numbers, and these are tensors.
    vars(node).update(zip((field.name for field in dataclasses.fields(kind)), children, strict=True))
    return node


class _Input:
    """Marks the place of a value that is passed in."""
