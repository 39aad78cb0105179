"""Paddle's sharded checkpoints: a folder with `RANK_ID.distcp` files of parts, and `ID.metadata` that locates them."""

from __future__ import annotations

import contextlib
import functools
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import jax.numpy as jnp
import numpy as np

from paddlejax._core import staging
from paddlejax._core.errors import External, InvalidArgument, InvalidType, NotFound, Unimplemented
from paddlejax._eager import meetings, recording, sharding
from paddlejax._eager.lazy import LazyArray
from paddlejax._eager.meshes import Layout
from paddlejax._eager.tensor import Tensor, from_array
from paddlejax._formats.opening import opened
from paddlejax._formats.pickles import read_pickle, write_pickle
from paddlejax._formats.placeholders import Placeholder, instance
from paddlejax.distributed._groups import Group, get_rank, init_parallel_env
from paddlejax.distributed.auto_parallel._locals import (
    Box,
    bounded,
    cut,
    elements,
    laid_out,
    layout_of,
    own_box,
    sizes_of,
    within,
)
from paddlejax.io._checkpoints import load, writer
from paddlejax.tensor._operands import new_tensor

Folder = str | os.PathLike[str]

_record = functools.partial(instance, "paddle.distributed.flex_checkpoint.dcp.metadata")


class _Part(NamedTuple):
    """What a rank holds of a tensor."""

    keys: tuple[str, ...]
    offset: tuple[int, ...]
    shape: tuple[int, ...]
    global_shape: tuple[int, ...]
    dtype: str

    @property
    def key(self) -> str:
        return ".".join(self.keys)


def save_state_dict(
    state_dict: Mapping[str, Any],
    path: Folder,
    process_group: Group | None = None,
    coordinator_rank: int = 0,
    unique_id: int | None = None,
    async_save: bool = False,
    safetensors: bool = False,
    save_replicas: bool = False,
) -> None:
    """Write nested dicts of tensors so that they load under any mesh, and in Paddle. All the group's ranks call it.

    Each writes its own parts, into a folder that all share. The files then take the place of the old ones in one step.
    `async_save` and `save_replicas` do nothing.
    """
    _refuse(safetensors=safetensors)
    ranks, rank, folder = tuple((process_group or init_parallel_env()).ranks), get_rank(), Path(path)
    if coordinator_rank not in ranks:
        raise InvalidArgument(f"coordinator_rank must be one of the ranks {list(ranks)}, got {coordinator_rank}")
    if rank not in ranks:
        return
    recording.flush()
    held, readers = [], {}
    for keys, tensor in _flattened(state_dict):
        box = own_box(layout := layout_of(tensor), tensor._shape)
        held.append(_Part(keys, tuple([x.start for x in box]), sizes_of(box), tensor._shape, tensor._dtype.name))
        readers[held[-1].key] = functools.partial(elements, laid_out(tensor, layout), box), tensor.name
    with contextlib.ExitStack() as stack:
        plan: dict[str, object] = {"parts": held}
        meetings.meet(ranks, "coming to a checkpoint")  # A slow rank may still be looking for one to resume from.
        with _on_all(ranks, "starting a checkpoint", plan) as said:
            if rank == coordinator_rank:
                folder.mkdir(parents=True, exist_ok=True)
                (stage := stack.enter_context(staging.scratch_in(folder.resolve()))).mkdir()
                plan.update(stage=stage.name, number=_newest(folder) if unique_id is None else unique_id)
        stage, number = folder.resolve() / said[coordinator_rank]["stage"], said[coordinator_rank]["number"]
        files: dict[_Part, str] = {}
        for each in (coordinator_rank, *ranks):  # A part that several hold is written by the first.
            for *sizes, dtype in said[each]["parts"]:
                files.setdefault(_Part._make([*map(tuple, sizes), dtype]), f"{each}_{number}.distcp")
        with _on_all(ranks, "writing a checkpoint", {}):
            name, tensors = f"{rank}_{number}.distcp", {}
            for key in [part.key for part in held if files[part] == name]:
                tensors[key] = from_array(readers[key][0]())
                tensors[key].name = readers[key][1]
            _write(stage / name, writer(tensors))
        with _on_all(ranks, "finishing a checkpoint", {}):
            if rank == coordinator_rank:
                _write(stage / f"{number}.metadata", lambda file: write_pickle(file, _metadata(files), 4))
                names = [f"{number}.metadata", *(f"{each}_{number}.distcp" for each in ranks)]
                stale = [each for each in stage.parent.glob(f"*_{number}.distcp") if each.name not in names]
                changes = [staging.Change(stage.parent / each, stage / each) for each in names]
                staging.switch(stage, [*changes, *map(staging.Change, stale)])


@contextlib.contextmanager
def _on_all(
    ranks: meetings.Ranks, purpose: str, details: Mapping[str, object]
) -> Iterator[dict[int, meetings.Message]]:
    """The ranks meet after the block, and then have each other's details. If it failed on one, all raise."""
    said: dict[int, meetings.Message] = {}
    try:
        yield said
    except OSError as error:
        meetings.meet(ranks, purpose, error=str(error))
        raise
    said.update(meetings.meet(ranks, purpose, **details))
    for rank, each in said.items():
        if "error" in each:
            raise External(f"rank {rank} failed in {purpose}: {each['error']}")


def _write(path: Path, write: Callable[[BinaryIO], object]) -> None:
    with open(path, "xb") as file:
        write(file)
        file.flush()
        os.fsync(file.fileno())


def _metadata(files: Mapping[_Part, str]) -> Placeholder:
    described, homes = dict[str, list[Placeholder]](), {}
    for part, name in files.items():
        place = {
            "global_offset": part.offset,
            "local_shape": part.shape,
            "is_flattened": False,
            "flattened_range": None,
        }
        whole = {"dtype": part.dtype, "global_shape": part.global_shape}
        described.setdefault(part.key, []).append(_record("LocalTensorMetadata", **whole, **place))
        homes[_record("LocalTensorIndex", tensor_key=part.key, replica_id=None, **place)] = name
    paths = {part.key: part.keys for part in files}
    return _record("Metadata", state_dict_metadata=described, storage_metadata=homes, flat_mapping=paths)


def load_state_dict(
    state_dict: Mapping[str, Any],
    path: Folder,
    process_group: Any = None,
    coordinator_rank: int = 0,
    unique_id: int | None = None,
    offload: bool = False,
    mw_name_compatibility: bool = True,
    aoa_config: Any = None,
    safetensors: bool = False,
    worker_groups: Any = None,
    comm_method: str = "broadcast",
) -> None:
    """Fill the tensors of `state_dict`, which keep their own meshes and placements. If any is missing, none changes.

    Each rank reads for itself the files that hold some of its parts, so the options about ranks, offloading and
    transport do nothing.
    """
    _refuse(aoa_config=aoa_config, safetensors=safetensors)
    targets = {".".join(keys): tensor for keys, tensor in _flattened(state_dict)}
    file = Path(path, f"{_newest(Path(path)) if unique_id is None else unique_id}.metadata")
    if not file.is_file():
        raise NotFound(f"{path} holds no sharded checkpoint: there is no {file.name}")
    layouts = {key: layout_of(tensor) for key, tensor in targets.items()}
    boxes = {key: own_box(layouts[key], tensor._shape) for key, tensor in targets.items()}
    try:
        arrays = _joined(file, targets, boxes)
    except (AttributeError, KeyError, TypeError) as error:
        raise InvalidArgument(f"{file}: it is damaged, or does not match the files beside it: {error!r}") from None
    for key, tensor in targets.items():
        tensor._store(_placed(arrays.pop(key), boxes[key], layouts[key], tensor._shape))


def _placed(array: np.ndarray, box: Box, layout: Layout | None, shape: tuple[int, ...]) -> LazyArray:
    if layout is None:
        return new_tensor(array)._lazy
    return sharding.assembled(shape, layout.sharding(shape), lambda x: cut(array, bounded(x, shape), box))


def _joined(file: Path, targets: Mapping[str, Tensor], boxes: Mapping[str, Box]) -> dict[str, np.ndarray]:
    """The elements in each target's box."""
    with opened(file, "checkpoint") as stream:
        stream.seek(0)
        metadata = read_pickle(stream)
    described = getattr(metadata, "state_dict_metadata", None) or {}
    shapes = {(key, tuple(x.global_offset)): x.local_shape for key, parts in described.items() for x in parts}

    def shared(key: str, offset: Sequence[int], shape: Sequence[int]) -> tuple[Box, Box] | None:
        """A saved part's box, and what of it is wanted."""
        box, whole = tuple([slice(start, start + size) for start, size in zip(offset, shape)]), targets[key]._shape
        if len(shape) != len(whole) or box != bounded(box, whole):
            raise InvalidArgument(f"{file}: {key!r} was saved with another shape than {list(whole)}")
        common = tuple([slice(max(x.start, y.start), min(x.stop, y.stop)) for x, y in zip(box, boxes[key])])
        return (box, common) if all(size > 0 for size in sizes_of(common)) or 0 in whole else None

    wanted: dict[str, list[tuple[str, tuple[int, ...]]]] = {}
    for index, name in metadata.storage_metadata.items():
        if (key := index.tensor_key) in targets:
            _refuse(flattened_shards=getattr(index, "is_flattened", False))
            if (part := (key, tuple(index.global_offset))) not in shapes or shared(*part, shapes[part]):
                wanted.setdefault(os.path.basename(name), []).append(part)
    arrays: dict[str, np.ndarray] = {}
    filled = {key: np.zeros(sizes_of(box), bool) for key, box in boxes.items()}
    for name, parts in sorted(wanted.items()):
        saved = load(file.with_name(name), return_numpy=True)
        for key, offset in parts:
            if found := shared(key, offset, saved[key].shape):
                values = saved[key].view(jnp.bfloat16) if saved[key].dtype == np.uint16 else saved[key]
                place, target = within(found[1], boxes[key]), np.empty(filled[key].shape, targets[key]._dtype)
                arrays.setdefault(key, target)[place], filled[key][place] = values[within(found[1], found[0])], True
        del saved
    if missing := [key for key in targets if key not in arrays or not filled[key].all()]:
        raise InvalidArgument(f"{file}: it lacks all or part of {', '.join(map(repr, missing[:8]))}")
    return arrays


def _flattened(state: Any, keys: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Tensor]]:
    if isinstance(state, Mapping):
        for key, value in state.items():
            yield from _flattened(value, (*keys, key))
    elif isinstance(state, Tensor) and keys:
        yield keys, state
    else:
        raise InvalidType(
            f"a state dict holds dicts and Tensors, but {'.'.join(keys) or 'this'} is a {type(state).__name__}"
        )


def _newest(folder: Path) -> int:
    return max(
        (int(each.stem) for each in folder.glob("*.metadata") if each.stem.isdecimal() and each.exists()), default=0
    )


def _refuse(**options: Any) -> None:
    for name in filter(options.get, options):
        raise Unimplemented(f"sharded checkpoints with {name}")
