"""Validates an op and finds the types of its results while some sizes, or some of its attributes, are unknown.

The kernel itself is the shape rule: it is evaluated abstractly with several stand-ins for the unknowns, and a size that
differs between those trials is unknown. If no stand-in is valid, as in `[-1] + [5]`, as few unknowns as possible are
pinned to the sizes that the op was given.
"""

from __future__ import annotations

import functools
import itertools
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from paddlejax._core.errors import KERNEL_ERRORS, InvalidArgument, Unreadable, as_paddle_error
from paddlejax._core.graph import TensorType
from paddlejax._core.lru import Lru
from paddlejax._engine.jax_compat import paddle_semantics
from paddlejax.ops import Op

Trial = Sequence[int | None]  # A number for each unknown: sizes first, then elements. None is the stand-in.
Types = tuple[TensorType | list[TensorType] | None, ...]  # For each output of an op.

STAND_INS = (720, 1680, 48, 120, 20160, 40320)  # With many factors, and two each for ops that need small or large.
_HOST_STAND_INS = (4, 12)
_MAX_TRIALS = 400
_known: Lru[str, Types] = Lru(4096)


def result_types(op: Op, args: Mapping[str, object], validate: bool = True) -> Types:
    """The types of the outputs. In `args`, a TensorType stands for each tensor."""
    key = repr((op.name, args, validate))
    if (types := _known.get(key)) is None:
        try:
            types = _known.put(key, _Search(op, args, validate).result())
        except KERNEL_ERRORS as error:
            given = [each for each in jax.tree.leaves([args[p.name] for p in op.operands]) if type(each) is TensorType]
            explained = as_paddle_error(error)
            explained.args = (re.sub(rf"\b{STAND_INS[0]}\b", "-1", explained.cause),)
            raise explained.within(f"{op.name} on {', '.join(map(str, given[:8]))}" if given else op.name) from None
    return types


def common_type(a: TensorType, b: TensorType) -> TensorType:
    """The type that covers two of one dtype and rank."""
    return TensorType(a.dtype, tuple(m if m == n else -1 for m, n in zip(a.shape, b.shape)))


class _Search:
    def __init__(self, op: Op, args: Mapping[str, Any], validate: bool) -> None:
        self.op, self.args, self.validate, self.error = op, args, validate, Exception()
        self.read = op.must_be_known(args)
        self.operands = self._tensors([name for name in args if name not in self.read])
        if any(-1 in each.shape for each in self._tensors([p.name for p in op.attributes if p.name in self.read])):
            raise Unreadable("the length of a tensor that gives sizes or axes must be known")
        self.sizes = sum(each.shape.count(-1) for each in self._tensors(list(args)))
        self.elements = sum(1 if -1 in each.shape else math.prod(each.shape) for each in self._tensors(self.read))

    def _tensors(self, names: Sequence[str]) -> list[TensorType]:
        return [each for each in jax.tree.leaves([self.args[name] for name in names]) if type(each) is TensorType]

    def result(self) -> Types:
        if self.op.name == "reshape" and (self.sizes or self.elements):
            return (self._reshaped(),)
        free: list[int | None] = [None] * (self.sizes + self.elements)
        found = self._samples(free)
        for start, step in ((1, 1), (2, 3), (0, 0), (1, 0), (0, 1), (0, 2), (3, 1)) if self.elements else ():
            found += self._samples(free[: self.sizes] + [start + step * n for n in range(self.elements)])
        budget = _MAX_TRIALS
        for count in range(1, len(free) + 1) if len(found) < 2 else ():
            trials = list(itertools.islice(self._pinned(count), budget))
            budget -= len(trials)
            if found := found + [sample for trial in trials for sample in self._samples(trial)]:
                break
        if not found:
            raise self.error
        return self._merged(found)

    def _pinned(self, count: int) -> Iterator[Trial]:
        lists = [each for each in self.args.values() if type(each) is tuple and {type(n) for n in each} == {int}]
        numbers = [size for each in self.operands for size in each.shape]
        numbers += [n for n in jax.tree.leaves([self.args[name] for name in self.read]) if type(n) is int]
        numbers += [combine(each) for each in lists for combine in (sum, math.prod)]
        choices = [*dict.fromkeys(number for number in [*numbers, 1] if 0 < number < 1 << 31)]
        unknowns = range(self.sizes + self.elements)
        for places in itertools.combinations(unknowns, count):
            for values in itertools.product(choices, repeat=count):
                yield [*map(dict(zip(places, values)).get, unknowns)]

    def _samples(self, trial: Trial) -> list[Types]:
        """The results for two stand-ins, and for 1, which shows a slice's bounds to be no promise; or else none."""
        if self.op.host:
            return [*filter(None, (self._attempt(trial, size, fill) for size in _HOST_STAND_INS for fill in range(3)))]
        if None not in trial:
            return [*filter(None, [self._attempt(trial, 0)])]
        stand_ins = STAND_INS if set(trial) == {None} else STAND_INS[:2]
        found = [*itertools.islice(filter(None, (self._attempt(trial, size) for size in stand_ins)), 2)]
        if len(found) < 2:
            return []
        if len(jax.tree.leaves(found[0])) != len(jax.tree.leaves(found[1])):
            raise Unreadable("the number of its results depends on a size that is not known")
        return [*found, *filter(None, [self._attempt(trial, 1)])]

    @paddle_semantics
    def _attempt(self, trial: Trial, stand_in: int, fill: int = 0) -> Types | None:
        numbers = [stand_in if each is None else each for each in trial]
        sizes, elements = iter(numbers[: self.sizes]), iter(numbers[self.sizes :])

        def instance(each: object, is_read: bool) -> object:
            if type(each) is not TensorType:
                return each
            shape = [next(sizes) if size < 0 else size for size in each.shape]
            if is_read and -1 in each.shape:  # One unknown stands for all of its elements.
                return np.full(shape, next(elements), each.dtype)
            if is_read:
                return np.fromiter(elements, np.int64, math.prod(shape)).astype(each.dtype).reshape(shape)
            return _sample_data(shape, each.dtype, fill) if self.op.host else jax.ShapeDtypeStruct(shape, each.dtype)

        def call(traced: Mapping[str, object]) -> object:
            return op.function(**args | {name: op.normalise(name, each) for name, each in traced.items()})

        op, args = self.op, dict(self.args)
        try:
            for name in args:
                args[name] = jax.tree.map(lambda each: instance(each, name in self.read), args[name])  # noqa: B023
                args[name] = op.normalise(name, args[name]) if name in self.read else args[name]
            if op.check and self.validate:
                op.check(**args)
            varying = {name: args[name] for name in args if name not in self.read and self._tensors([name])}
            with np.errstate(all="ignore"):
                result = op.function(**args) if op.host else jax.eval_shape(call, varying)
        except KERNEL_ERRORS as error:
            self.error = error if type(self.error) is Exception else self.error
            return None
        outputs = [result] if len(op.outputs) == 1 else result
        listed = tuple(list(each) if isinstance(each, tuple) else each for each in outputs)
        return jax.tree.map(lambda each: TensorType(np.dtype(each.dtype), tuple(each.shape)), listed)

    def _merged(self, found: list[Types]) -> Types:
        def ranks(sample: Types) -> list[int]:
            return [len(each.shape) for each in jax.tree.leaves(sample)]

        def merge(*samples: TensorType) -> TensorType:
            shape = list(functools.reduce(common_type, samples).shape)
            if (self.sizes or self.elements) and not any(0 in each.shape for each in self.operands):
                shape = [size or -1 for size in shape]  # A slice that starts past every stand-in.
            if self.op.host and shape and all(each.shape[:1] != (shape[0],) for each in self.operands):
                shape[0] = -1  # The samples may agree by chance.
            return TensorType(samples[0].dtype, tuple(shape))

        return jax.tree.map(merge, *[each for each in found if ranks(each) == ranks(found[0])])

    def _reshaped(self) -> TensorType:
        """No stand-in divides by everything, so this one op has a rule."""
        x, target = self.args["x"], self.args["shape"]
        parts = target if type(target) is tuple else [target]
        sizes = [n for each in parts for n in ([None] * math.prod(each.shape) if type(each) is TensorType else [each])]
        if sizes.count(-1) > 1 or any(n == 0 for n in sizes[len(x.shape) :]) or any((n or 0) < -1 for n in sizes):
            raise InvalidArgument(f"{[-1 if n is None else n for n in sizes]} is not a shape for it")
        moved = [size for axis, size in enumerate(x.shape) if sizes[axis : axis + 1] != [0]]
        wanted, rest = math.prod(n for n in sizes if n and n > 0), -1
        if -1 not in moved and None not in sizes:
            rest, left = divmod(math.prod(moved), wanted)
            if left or (rest != 1 and -1 not in sizes):
                raise InvalidArgument(f"its elements do not fill the shape {sizes}")
        shape = [-1 if n is None else rest if n < 0 else n or x.shape[axis] for axis, n in enumerate(sizes)]
        return TensorType(x.dtype, tuple(shape))


def _sample_data(shape: Sequence[int], dtype: np.dtype, fill: int) -> np.ndarray:
    """Zeros, ones or a ramp: an op whose output's size depends on data tells them apart."""
    ramp = np.arange(1, math.prod(shape) + 1).reshape(shape)
    return (ramp if fill == 2 else np.full(shape, fill)).astype(dtype)
