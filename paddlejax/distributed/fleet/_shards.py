"""Parameters in flat, even shards: the one mechanism behind every level of sharding.

Each parameter is flattened and padded, and each rank has one part as a parameter of its own, for the optimizer to see.
Gradients reach the shards by reduce-scatter, and weights come back by all-gather, a bucket of parameters at a time.
"""

from __future__ import annotations

import contextlib
import functools
import math
import weakref
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence

from paddlejax._eager import rows, tape, views
from paddlejax._eager.lazy import LazyArray
from paddlejax._eager.modes import casting, modes, no_grad
from paddlejax._eager.parameter import Parameter
from paddlejax._eager.tensor import Tensor, wrap
from paddlejax.autograd import saved_tensors_hooks
from paddlejax.distributed._groups import Group
from paddlejax.distributed.fleet._mp_ops import joined, own_part_of_sum
from paddlejax.tensor import concat, full, zeros

Bucket = tuple[Tensor, ...]

_BUCKETS_HELD = 2  # One op may read weights on both sides of a boundary.
_SETTINGS = ("optimize_attr", "regularizer", "need_clip", "is_distributed", "is_firstly_shared", "stop_gradient")


@contextlib.contextmanager
def _plainly() -> Iterator[None]:
    with no_grad(), casting(None):
        yield


def _blocks(tensor: Tensor, group: Group) -> Tensor:
    """The elements and their padding, with a row for each rank."""
    flat = wrap(tensor._value()).flatten()
    padding = -len(flat) % group.nranks
    flat = concat([flat, zeros([padding], flat.dtype)]) if padding else flat
    return flat.reshape([group.nranks, len(flat) // group.nranks])


@_plainly()
def shard_of(tensor: Tensor, group: Group) -> Tensor:
    """This rank's part."""
    return wrap((_blocks(tensor, group)[group.rank] * 1)._value())  # A bare slice would keep all of a host array alive.


def _together(move: Callable[[Tensor], Tensor], blocks: Sequence[Tensor]) -> list[Tensor]:
    """Move matrices of equally many rows, in one collective for each dtype."""
    results: dict[int, Tensor] = {}
    for dtype in dict.fromkeys(each._dtype for each in blocks):
        alike = {index: each for index, each in enumerate(blocks) if each._dtype == dtype}
        moved = move(concat(list(alike.values()), 1))
        results.update(zip(alike, moved.split([each._shape[1] for each in alike.values()], 1)))
    return [results[index] for index in range(len(blocks))]


@_plainly()
def wholes_of(shards: Sequence[Tensor], shapes: Iterable[tuple[int, ...]], group: Group) -> list[LazyArray]:
    """The reverse of `shard_of`."""
    gathered = _together(lambda row: joined(row, group, 0), [wrap(each._value()).unsqueeze(0) for each in shards])
    return [x.flatten()[: math.prod(shape)].reshape(list(shape))._value() for x, shape in zip(gathered, shapes)]


class _Absent(views.Storage):
    """The storage of a parameter of which a rank keeps only its shard. Reading it gathers the whole."""

    def __init__(self, parameter: Tensor, gather: Callable[[], None]) -> None:
        self.parameter, self._gather = parameter, gather
        self.whole: LazyArray | None = None
        self.gathered: LazyArray | None = None  # Unlike `whole`, it does not follow writes.

    @property
    def _lazy(self) -> LazyArray:
        if self.whole is None:
            self._gather()
        assert self.whole is not None
        return self.whole

    @_lazy.setter
    def _lazy(self, lazy: LazyArray) -> None:
        self.whole = lazy


class Shards:
    """The shards of `parameters`, in buckets of about `bucket_size` elements. Those in `absent` are not kept whole."""

    def __init__(
        self, parameters: Iterable[Tensor], group: Group, bucket_size: int, absent: Collection[Tensor] = ()
    ) -> None:
        self.group = group
        self.of = {each: Parameter._holding(shard_of(each, group)._value(), each.name) for each in parameters}
        self._buckets = list(_bucketed(self.of, bucket_size))
        self._held: list[Bucket] = []
        self._absent = {
            each: _Absent(each, functools.partial(self._hold, bucket, _BUCKETS_HELD))
            for bucket in self._buckets
            for each in bucket
            if each in absent
        }
        for each in self._absent:
            self._drop(each)
        self._reached: set[Tensor] = set()
        self._unreduced = list(self._buckets)

    # Gradients

    def reduce(self) -> None:
        """Move the parameters' gradients, averaged over the ranks, to the shards' gradients."""
        if any(each._grad is not None for each in self.of):
            for bucket in self._buckets:
                self._reduce(bucket)

    @_plainly()
    def _reduce(self, bucket: Bucket) -> None:
        """A rank that lacks a gradient gives zeros. One that all lack stays None."""
        if not (trained := [each for each in bucket if not each.stop_gradient]):
            return
        count = self.group.nranks
        grads = [zeros(p.shape, p._grad_dtype or p.dtype) if p._grad is None else rows.spread(p._grad) for p in trained]
        flags = [full([count, 1], float(p._grad is not None), grad.dtype) for p, grad in zip(trained, grads)]
        blocks = [_blocks(each, self.group) for each in grads]
        means = _together(lambda x: own_part_of_sum(x / count, self.group, 0), blocks + flags)
        for parameter, mean, flag in zip(trained, means, means[len(trained) :]):
            if parameter._grad is not None or flag.item():
                tape.accumulate(self.of[parameter], mean.flatten())
            parameter._grad = None

    def reduce_during_backward(self) -> None:
        """From now on, reduce each bucket once its gradients are complete, so that no rank holds them all."""
        for parameter in self.of:
            if not parameter.stop_gradient:
                parameter.register_hook(lambda _, parameter=parameter: self._on_gradient(parameter))
        weakly, key = weakref.proxy(self), object()  # The tape must not keep the model alive.
        tape.after_backward[key] = lambda reached: weakly._after_backward(reached)
        weakref.finalize(self, tape.after_backward.pop, key)

    def _on_gradient(self, parameter: Tensor) -> None:
        """The order is fixed, last bucket first, since ranks may differ in which parameters they used."""
        while self._unreduced and all(p in self._reached or p.stop_gradient for p in self._unreduced[-1]):
            self._reduce(self._unreduced.pop())
        self._reached.add(parameter)  # Its gradient is stored after this hook.

    def _after_backward(self, reached: Collection[int]) -> None:
        if any(id(each) in reached for each in self.of):
            while self._unreduced:
                self._reduce(self._unreduced.pop())
            self.reduce()  # A nested pass may have reached a parameter again.
        self._reached, self._unreduced = set(), list(self._buckets)
        self.release()

    # Weights

    @contextlib.contextmanager
    def updating(self) -> Iterator[None]:
        """Inside, the shards are up to date. What is written to them there reaches the parameters."""
        self.release()
        for parameter in self._absent:  # One that was given other storage, as by `data =`, is in no held bucket.
            self._drop(parameter)
        resident = [[p for p in bucket if p not in self._absent and not p.stop_gradient] for bucket in self._buckets]
        for parameter, shard in self.of.items():
            vars(shard).update({name: getattr(parameter, name) for name in _SETTINGS if hasattr(parameter, name)})
        for parameter in (each for bucket in resident for each in bucket):
            self.of[parameter]._store(shard_of(parameter, self.group)._value())  # The user may have loaded others.
        yield
        for bucket in resident:
            for parameter, whole in zip(bucket, self._wholes(bucket)):
                parameter._store(whole)

    def _wholes(self, parameters: Sequence[Tensor]) -> list[LazyArray]:
        return wholes_of([self.of[each] for each in parameters], [each._shape for each in parameters], self.group)

    def _hold(self, bucket: Bucket, limit: int, on_host: bool = False) -> None:
        self.release(keep=limit - 1)
        absent = [each for each in bucket if each in self._absent]
        for parameter, whole in zip(absent, self._wholes(absent)):
            if on_host:
                whole.move(whole.numpy())
            self._absent[parameter].whole = self._absent[parameter].gathered = whole.as_weight()
        self._held.append(bucket)

    def hold_all(self, on_host: bool) -> None:
        """Gather every parameter, until the next `release`."""
        self.release()
        for bucket in self._buckets:
            self._hold(bucket, len(self._buckets), on_host)

    def release(self, keep: int = 0) -> None:
        """Let go of all but the last `keep` buckets that were gathered."""
        while len(self._held) > keep:
            for parameter in self._held.pop(0):
                if parameter in self._absent:
                    self._drop(parameter)

    def _drop(self, parameter: Tensor) -> None:
        storage, view = self._absent[parameter], parameter._view
        was_written = storage.whole is not storage.gathered or view is None or view.storage is not storage
        if was_written:
            self.of[parameter]._store(shard_of(parameter, self.group)._value())
        storage.whole = storage.gathered = None
        parameter._lazy = tape._cleared(parameter._lazy.type)  # It has the type, and takes no memory.
        parameter._view = views.View(storage, (), parameter._lazy)

    @contextlib.contextmanager
    def forgetting(self) -> Iterator[None]:
        """Inside, the tape keeps no gathered weight: the backward pass gathers it again."""

        def pack(tensor: Tensor) -> Tensor:
            held = (self._absent.get(each) for bucket in self._held for each in bucket)
            lazy = getattr(tensor, "_lazy", None)
            return next((each.parameter for each in held if each and each.gathered is lazy), tensor)

        is_free = self._absent and modes.saving is None
        with saved_tensors_hooks(pack, lambda tensor: tensor) if is_free else contextlib.nullcontext():
            yield
        self.release()


def _bucketed(parameters: Iterable[Tensor], size: int) -> Iterator[Bucket]:
    bucket, room = list[Tensor](), size
    for parameter in parameters:
        if bucket and math.prod(parameter._shape) > room:
            yield tuple(bucket)
            bucket, room = [], size
        bucket.append(parameter)
        room -= math.prod(parameter._shape)
    if bucket:
        yield tuple(bucket)
