"""Paddle's sharded checkpoints: a folder with `RANK_ID.distcp` files of parts, and `ID.metadata` that locates them."""

from __future__ import annotations

import functools
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from paddlejax._core.errors import InvalidArgument, InvalidType, NotFound, Unimplemented
from paddlejax._core.files import write_together
from paddlejax._eager.tensor import Tensor
from paddlejax._formats.opening import opened
from paddlejax._formats.pickles import read_pickle, write_pickle
from paddlejax._formats.placeholders import instance
from paddlejax.distributed._collectives import barrier
from paddlejax.distributed._groups import get_rank
from paddlejax.io._checkpoints import load, writer
from paddlejax.tensor._operands import new_tensor

Folder = str | os.PathLike[str]

_record = functools.partial(instance, "paddle.distributed.flex_checkpoint.dcp.metadata")


def save_state_dict(
    state_dict: Mapping[str, Any],
    path: Folder,
    process_group: Any = None,
    coordinator_rank: int = 0,
    unique_id: int | None = None,
    async_save: bool = False,
    safetensors: bool = False,
    save_replicas: bool = False,
) -> None:
    """Write nested dicts of tensors, each whole, so that they load under any mesh, and in Paddle.

    In a job of several processes, the one of `coordinator_rank` writes and all wait for it.
    `async_save` and `save_replicas` do nothing.
    """
    _refuse(process_group=process_group, safetensors=safetensors)
    paths = dict(_flattened(state_dict))
    if get_rank() == coordinator_rank:
        _write(paths, Path(path), _newest(Path(path)) if unique_id is None else unique_id)
    barrier()


def _write(paths: Mapping[tuple[str, ...], Tensor], folder: Path, number: int) -> None:
    tensors, file = {".".join(keys): tensor for keys, tensor in paths.items()}, f"0_{number}.distcp"
    whole = {"is_flattened": False, "flattened_range": None}
    parts = {key: {"global_offset": (0,) * x.ndim, "local_shape": x._shape, **whole} for key, x in tensors.items()}
    metadata = _record(
        "Metadata",
        state_dict_metadata={
            key: [_record("LocalTensorMetadata", dtype=x._dtype.name, global_shape=x._shape, **parts[key])]
            for key, x in tensors.items()
        },
        storage_metadata={
            _record("LocalTensorIndex", tensor_key=k, replica_id=None, **parts[k]): file for k in tensors
        },
        flat_mapping={".".join(keys): keys for keys in paths},
    )
    write_together(
        {folder / f"{number}.metadata": lambda out: write_pickle(out, metadata, 4), folder / file: writer(tensors)}
    )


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

    Each process reads for itself, through the host, so the options about ranks, offloading and transport do nothing.
    """
    _refuse(aoa_config=aoa_config, safetensors=safetensors)
    targets = {".".join(keys): tensor for keys, tensor in _flattened(state_dict)}
    file = Path(path, f"{_newest(Path(path)) if unique_id is None else unique_id}.metadata")
    if not file.is_file():
        raise NotFound(f"{path} holds no sharded checkpoint: there is no {file.name}")
    try:
        arrays = _joined(file, targets)
    except (AttributeError, KeyError, TypeError) as error:
        raise InvalidArgument(f"{file}: it is damaged, or does not match the files beside it: {error!r}") from None
    for key, tensor in targets.items():
        tensor._store(new_tensor(arrays[key], tensor.dtype)._lazy)


def _joined(file: Path, targets: Mapping[str, Tensor]) -> dict[str, np.ndarray]:
    with opened(file, "checkpoint") as stream:
        stream.seek(0)
        metadata = read_pickle(stream)
    arrays: dict[str, np.ndarray] = {}
    filled = {key: np.zeros(tensor._shape, bool) for key, tensor in targets.items()}
    for name in sorted(set(metadata.storage_metadata.values())):
        indices = [i for i, home in metadata.storage_metadata.items() if home == name and i.tensor_key in targets]
        saved = load(file.with_name(os.path.basename(name)), return_numpy=True) if indices else {}
        for index in indices:
            _refuse(flattened_shards=getattr(index, "is_flattened", False))
            key, part = index.tensor_key, saved[index.tensor_key]
            place: Any = (*[slice(start, start + size) for start, size in zip(index.global_offset, part.shape)], ...)
            if part.ndim != filled[key].ndim or filled[key][place].shape != part.shape:
                raise InvalidArgument(f"{file}: {key!r} was saved with another shape than {list(filled[key].shape)}")
            arrays.setdefault(key, np.empty(filled[key].shape, part.dtype))[place], filled[key][place] = part, True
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
