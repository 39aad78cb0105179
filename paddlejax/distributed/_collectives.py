"""Paddle's collectives. Each is under way, or part of the step, when it returns, so `sync_op` has nothing to choose.

`src` and `dst` are ranks in the job. A call from outside the group warns and does nothing.
"""

from __future__ import annotations

import copy
import functools
import inspect
import math
import warnings
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

import jax
import numpy as np

from paddlejax._builder.block import active_block
from paddlejax._core.errors import InvalidArgument, InvalidType
from paddlejax._core.graph import TensorType
from paddlejax._eager import meetings, recording, sharding
from paddlejax._eager.modes import casting, modes
from paddlejax._eager.tensor import Tensor, from_array, wrap
from paddlejax.distributed import _cluster, _objects, _vectors
from paddlejax.distributed._groups import Group, init_parallel_env
from paddlejax.tensor import concat, zeros_like

__all__ = [
    "ReduceOp", "all_gather", "all_gather_object", "all_reduce", "alltoall", "alltoall_single", "barrier", "broadcast",
    "broadcast_object_list", "gather", "reduce", "reduce_scatter", "scatter", "scatter_object_list", "wait",
]  # fmt: skip

Function = TypeVar("Function", bound=Callable[..., "Task | None"])
Parts = Any  # One tensor for each rank: a list, or a tensor that is split along its first axis.


class ReduceOp:
    """How the ranks' values are combined."""

    SUM, MAX, MIN, PROD, AVG = range(5)


class Task:
    """What a call returns, to be waited for."""

    def __init__(self, finish: Callable[[], object] | None = None) -> None:
        self._finish = finish

    def wait(self) -> bool:
        """Return once the results can be used."""
        finish, self._finish = self._finish, None
        if finish:
            finish()
        return True

    synchronize = wait

    def is_completed(self) -> bool:
        """True, after waiting if need be."""
        return self.wait()


def joined(group: Group | None) -> Group | None:
    """The group, by default everyone, if this process is in it."""
    group = group or init_parallel_env()
    if group.is_member():
        return group
    warnings.warn(f"this process is not in the group of ranks {group.ranks}, so the call does nothing", stacklevel=3)
    return None


def also_in_graphs(output: str = "") -> Callable[[Function], Function]:
    """Lets a graph call back to a collective at each run. `output` is the parameter that it fills."""

    def decorate(collective: Function) -> Function:
        signature = inspect.signature(collective)

        @functools.wraps(collective)
        def either(*args: object, **kwargs: object) -> object:
            if modes.builder is None:
                return collective(*args, **kwargs)
            arguments = signature.bind(*args, **kwargs).arguments
            if (count := (arguments.get("group") or init_parallel_env()).nranks) < 2:
                return collective(*args, **kwargs)
            if isinstance(parts := arguments.get(output), list) and not parts:
                parts += map(zeros_like, (_tensors(arguments) * count)[:count])
            inputs, outputs = _tensors(arguments), _tensors(arguments.get(output))

            def run(*given: Tensor) -> list[Tensor]:
                copies = (each.clone() for each in given)
                real = jax.tree.map(lambda x: next(copies) if isinstance(x, Tensor) else x, arguments)
                (collective(**real) or Task()).wait()
                return _tensors(real.get(output))

            types = [TensorType(x._dtype, tuple([n if type(n) is int else -1 for n in x._shape])) for x in outputs]
            for tensor, result in zip(outputs, active_block().python(run, inputs, types, has_effect=True)):
                tensor._store(result._value())
            return Task()

        return cast(Function, either)

    return decorate


def _tensors(arguments: object) -> list[Tensor]:
    return [each for each in jax.tree.leaves(arguments) if isinstance(each, Tensor)]


def packed(tensors: Sequence[Tensor]) -> Tensor:
    """The elements of all, in one vector that is off the tape."""
    if wrong := [type(each).__name__ for each in tensors if not isinstance(each, Tensor)]:
        raise InvalidType(f"a collective takes Tensors, got a {wrong[0]}")
    with casting(None):
        return concat([wrap(each._value()).flatten() for each in tensors])


def unpacked(vector: Tensor, shapes: Sequence[tuple[int, ...]]) -> list[Tensor]:
    """The reverse of `packed`."""
    sizes = list(map(math.prod, shapes))
    if sum(sizes) != vector._shape[0]:
        raise InvalidArgument(f"{vector._shape[0]} elements do not fill the shapes {list(map(list, shapes))}")
    with casting(None):
        return [wrap(part.reshape(list(shape))._value()) for part, shape in zip(vector.split(sizes), shapes)]


def fill(tensors: Sequence[Tensor], vector: Tensor) -> Task:
    """Overwrite the tensors with the elements of `vector`."""
    if wrong := [each._dtype for each in tensors if each._dtype != vector._dtype]:
        raise InvalidArgument(f"the output is {wrong[0]}, but the input is {vector._dtype}")
    for tensor, value in zip(tensors, unpacked(vector, [each._shape for each in tensors])):
        tensor._store(value._value())
    return Task()


def _run(collective: _vectors.Collective, group: Group, tensors: Sequence[Tensor], *options: Any) -> Tensor:
    return _vectors.run(collective, group._peers, packed(tensors), *options)


def _how(op: int) -> str:
    if op not in range(5):
        raise InvalidArgument(f"op must be one of ReduceOp's, got {op!r}")
    return ("sum", "max", "min", "prod", "mean")[op]


def _listed(parts: Parts, group: Group) -> Sequence[Tensor]:
    if isinstance(parts, Tensor):
        return [parts]
    if len(parts or ()) != group.nranks:
        raise InvalidArgument(f"expected a tensor for each of {group.nranks} ranks, got {len(parts or ())}")
    return parts


def _evenly(parts: Parts, group: Group) -> Sequence[Tensor]:
    tensors = _listed(parts, group)
    if len({each._shape for each in tensors}) > 1 or (len(tensors) * math.prod(tensors[0]._shape)) % group.nranks:
        raise InvalidArgument(f"{[list(x._shape) for x in tensors]} cannot be shared evenly by {group.nranks} ranks")
    return tensors


def _deliver(output: Parts, vector: Tensor, shapes: Sequence[tuple[int, ...]], group: Group) -> Task:
    if isinstance(output, list) and not output:
        output.extend(unpacked(vector, shapes))
        return Task()
    return fill(_listed(output, group), vector)


@also_in_graphs("tensor")
def all_reduce(tensor: Tensor, op: int = ReduceOp.SUM, group: Group | None = None, sync_op: bool = True) -> Task | None:
    """Replace every rank's `tensor`, in place, with the combination of all: by default their sum.

    >>> _, total = paddle.distributed.init_parallel_env(), paddle.to_tensor([2.0])
    >>> task = paddle.distributed.all_reduce(total)
    >>> (total / paddle.distributed.get_world_size()).tolist()
    [2.0]
    """
    if not (group := joined(group)):
        return None
    return fill([tensor], _run(_vectors.reduced, group, [tensor], _how(op)))


@also_in_graphs("tensor")
def reduce(
    tensor: Tensor, dst: int = 0, op: int = ReduceOp.SUM, group: Group | None = None, sync_op: bool = True
) -> Task | None:
    """Replace `dst`'s `tensor` with the combination of all."""
    if not (group := joined(group)):
        return None
    wanted, result = group._position(dst) == group.rank, _run(_vectors.reduced, group, [tensor], _how(op))
    return fill([tensor], result) if wanted else Task()


@also_in_graphs("tensor")
def broadcast(tensor: Tensor, src: int, group: Group | None = None, sync_op: bool = True) -> Task | None:
    """Replace every rank's `tensor` with `src`'s."""
    if not (group := joined(group)):
        return None
    return fill([tensor], _run(_vectors.copied, group, [tensor], group._position(src)))


@also_in_graphs("tensor_list")
def all_gather(tensor_list: Parts, tensor: Tensor, group: Group | None = None, sync_op: bool = True) -> Task | None:
    """Put every rank's `tensor` into `tensor_list`, in the order of the ranks. The list may start empty.

    >>> _, parts = paddle.distributed.init_parallel_env(), []
    >>> task = paddle.distributed.all_gather(parts, paddle.to_tensor([1, 2]))
    >>> [part.tolist() for part in parts]  # In a job of one process.
    [[1, 2]]
    """
    if not (group := joined(group)):
        return None
    return _deliver(tensor_list, _run(_vectors.gathered, group, [tensor]), [tensor._shape] * group.nranks, group)


@also_in_graphs("gather_list")
def gather(
    tensor: Tensor, gather_list: Parts = None, dst: int = 0, group: Group | None = None, sync_op: bool = True
) -> Task | None:
    """Put every rank's `tensor` into `dst`'s `gather_list`, which may start empty."""
    if not (group := joined(group)):
        return None
    return all_gather(gather_list if group._position(dst) == group.rank else [], tensor, group)


@also_in_graphs("tensor")
def scatter(
    tensor: Tensor, tensor_list: Parts = None, src: int = 0, group: Group | None = None, sync_op: bool = True
) -> Task | None:
    """Replace each rank's `tensor` with its item of `src`'s `tensor_list`."""
    if not (group := joined(group)):
        return None
    source = group._position(src)
    parts = _evenly(tensor_list, group) if source == group.rank else [tensor] * group.nranks
    return fill([tensor], _run(_vectors.exchanged, group, parts).split(group.nranks)[source])


@also_in_graphs("tensor")
def reduce_scatter(
    tensor: Tensor, tensor_list: Parts, op: int = ReduceOp.SUM, group: Group | None = None, sync_op: bool = True
) -> Task | None:
    """Replace each rank's `tensor` with the combination of its items of all the `tensor_list`s."""
    if not (group := joined(group)):
        return None
    return fill([tensor], _run(_vectors.reduced_and_scattered, group, _evenly(tensor_list, group), _how(op)))


@also_in_graphs("out_tensor_list")
def alltoall(
    out_tensor_list: Parts, in_tensor_list: Parts, group: Group | None = None, sync_op: bool = True
) -> Task | None:
    """Item `j` of rank `i`'s input becomes item `i` of rank `j`'s output. An empty output gets the input's shapes."""
    if not (group := joined(group)):
        return None
    if isinstance(in_tensor_list, list) and not in_tensor_list:  # Paddle 2 took the input first.
        out_tensor_list, in_tensor_list = in_tensor_list, out_tensor_list
    if isinstance(in_tensor_list, Tensor):
        return alltoall_single(out_tensor_list, in_tensor_list, group=group)
    parts = _listed(in_tensor_list, group)
    return _deliver(out_tensor_list, _exchange(parts, group), [each._shape for each in parts], group)


@also_in_graphs("out_tensor")
def alltoall_single(
    out_tensor: Tensor,
    in_tensor: Tensor,
    in_split_sizes: Sequence[int] | None = None,
    out_split_sizes: Sequence[int] | None = None,
    group: Group | None = None,
    sync_op: bool = True,
) -> Task | None:
    """`alltoall` of the tensors' rows, which are split evenly or by these sizes."""
    if not (group := joined(group)):
        return None
    if out_split_sizes and sum(out_split_sizes) != len(out_tensor):
        raise InvalidArgument(f"out_split_sizes {out_split_sizes} must add up to the {len(out_tensor)} output rows")
    parts = wrap(in_tensor._value()).split(list(in_split_sizes) if in_split_sizes else group.nranks)
    return fill([out_tensor], _exchange(_listed(parts, group), group))


def _exchange(parts: Sequence[Tensor], group: Group) -> Tensor:
    """XLA exchanges parts of one size, so the ranks compare sizes first, and pad."""
    own = [math.prod(each._shape) for each in parts]
    sizes = _run(_vectors.gathered, group, [from_array(np.array(own))]).numpy().reshape(group.nranks, -1)
    longest = int(sizes.max())
    padded = [x for part, size in zip(parts, own) for x in (part, from_array(np.zeros(longest - size, part._dtype)))]
    rows = _run(_vectors.exchanged, group, padded).split(group.nranks)
    return concat([row[:size] for row, size in zip(rows, sizes[:, group.rank].tolist())])


def _gathered_objects(item: object, group: Group) -> list[Any]:
    if group.nranks == 1:
        return [copy.deepcopy(item)]
    data = _objects.encoded(item)
    sizes = _run(_vectors.gathered, group, [from_array(np.array(len(data)))]).tolist()
    padded = np.frombuffer(data.ljust(max(1024, 1 << max(sizes).bit_length())), np.uint8)  # Few sizes, few compiles.
    rows = _run(_vectors.gathered, group, [from_array(padded)]).numpy().reshape(group.nranks, -1)
    return [_objects.decoded(row[:size].tobytes(), rank) for row, size, rank in zip(rows, sizes, group.ranks)]


def all_gather_object(object_list: list[Any], obj: Any, group: Group | None = None) -> None:
    """Append every rank's `obj`, which is pickled, to `object_list`."""
    if group := joined(group):
        object_list.extend(_gathered_objects(obj, group))


def broadcast_object_list(object_list: list[Any], src: int, group: Group | None = None) -> None:
    """Replace every rank's `object_list` with `src`'s, which is pickled."""
    if group := joined(group):
        source = group._position(src)
        object_list[:] = _gathered_objects(object_list if source == group.rank else None, group)[source]


def scatter_object_list(
    out_object_list: list[Any], in_object_list: list[Any] | None = None, src: int = 0, group: Group | None = None
) -> None:
    """Leave in each rank's `out_object_list` only its item of `src`'s `in_object_list`."""
    if group := joined(group):
        items = list(in_object_list or ())
        broadcast_object_list(items, src, group)
        if len(items) != group.nranks:
            raise InvalidArgument(f"expected an object for each of {group.nranks} ranks, got {len(items)}")
        out_object_list[:] = [items[group.rank]]


@also_in_graphs()
def barrier(group: Group | None = None) -> None:
    """Wait until every rank has come here."""
    if group := joined(group):
        if (ranks := tuple(group.ranks)) in sharding.teams:  # One of them may still be reading a sharded tensor.
            recording.flush()
            meetings.meet(ranks, "a barrier")
        _cluster.barrier(group._peers)


def wait(tensor: Tensor, group: Group | None = None, use_calc_stream: bool = True) -> None:
    """Wait until `tensor` has its value."""
    jax.block_until_ready(tensor._value().array())
