"""Sharding a model's layers, its optimizer's state and its batches."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import jax

from paddlejax._core.errors import InvalidArgument, InvalidType, Unimplemented
from paddlejax._core.job import ParallelEnv
from paddlejax._eager.meshes import Layout, ProcessMesh, Replicate, Shard, get_mesh
from paddlejax._eager.tensor import Tensor
from paddlejax.distributed.auto_parallel._locals import dtensor_from_local
from paddlejax.distributed.auto_parallel._tensors import lay_out, shard_tensor
from paddlejax.io import BatchSampler, DataLoader, DistributedBatchSampler, SequenceSampler
from paddlejax.nn.layer.layers import Layer
from paddlejax.optimizer import Optimizer

Hook = Callable[..., Any] | None


def shard_layer(
    layer: Layer, process_mesh: ProcessMesh, shard_fn: Hook = None, input_fn: Hook = None, output_fn: Hook = None
) -> Layer:
    """Call `shard_fn(name, sublayer, mesh)` on each layer, and replicate the tensors that it does not shard.

    `input_fn(inputs, mesh)` and `output_fn(outputs, mesh)` become hooks of `layer`.
    """
    everywhere = Layout(process_mesh, [])
    for name, sublayer in layer.named_sublayers(include_self=True) if shard_fn else ():
        shard_fn(name, sublayer, process_mesh)  # type: ignore[misc]
    for tensor in (*layer.parameters(), *layer.buffers()):
        if tensor._layout is None:
            lay_out(tensor, everywhere)
    if input_fn:
        layer.register_forward_pre_hook(lambda _, inputs: _as_arguments(input_fn(inputs, process_mesh)))
    if output_fn:
        layer.register_forward_post_hook(lambda _, inputs, outputs: output_fn(outputs, process_mesh))
    return layer


def _as_arguments(inputs: Any) -> Any:
    return tuple(inputs) if isinstance(inputs, list) else inputs


class ShardingStage1:
    """For `shard_optimizer`: splits the optimizer's state along one dimension of the mesh."""

    def __init__(self, sharding_mesh_dim: int | str, mesh: ProcessMesh | None = None) -> None:
        self._dim, self._mesh = sharding_mesh_dim, mesh or get_mesh()

    def __call__(self, key: str, param: Tensor, accumulator: Tensor) -> Tensor:
        return lay_out(accumulator, self._split(param))

    def _whole(self, parameter: Tensor) -> Layout:
        if parameter._layout is None and self._mesh is None:
            raise InvalidArgument(f"{parameter.name} is on no mesh; shard it, or give {type(self).__name__} a mesh")
        return parameter._layout or Layout(self._mesh, [])  # type: ignore[arg-type]

    def _split(self, parameter: Tensor) -> Layout:
        """Its layout, with the first axis that is still whole, and can be, split too."""
        layout = self._whole(parameter)
        mesh, placements = layout.process_mesh, list(layout.placements)
        taken = {each.dim % parameter.ndim for each in placements if isinstance(each, Shard)}
        free = [
            n for n, size in enumerate(parameter._shape) if n not in taken and size % mesh.get_dim_size(self._dim) == 0
        ]
        if free and not placements[mesh._axis(self._dim)].is_shard():
            placements[mesh._axis(self._dim)] = Shard(free[0])
        return Layout(mesh, placements)


class ShardingStage2(ShardingStage1):
    """The same as stage 1, since XLA then splits the gradients too."""


class ShardingStage3(ShardingStage1):
    """For `shard_optimizer`: splits the parameters as well. XLA gathers each one where it is used."""


STAGES = {0: None, 1: ShardingStage1, 2: ShardingStage2, 3: ShardingStage3}


def shard_optimizer(optimizer: Optimizer, shard_fn: Hook = None, gradient_accumulation_steps: int = 1) -> Optimizer:
    """`optimizer` itself, whose state is laid out as its parameters are, or by `shard_fn(name, parameter, state)`.

    `gradient_accumulation_steps` is a hint about when to communicate, and does nothing.
    """
    if not isinstance(optimizer, Optimizer):
        raise InvalidType(f"shard_optimizer takes an Optimizer, got {type(optimizer).__name__}")
    if isinstance(shard_fn, ShardingStage1):
        for each in optimizer._parameters():
            lay_out(each, shard_fn._split(each) if isinstance(shard_fn, ShardingStage3) else shard_fn._whole(each))
    optimizer._shard_fn = shard_fn
    return optimizer


def shard_scaler(scaler: Any) -> Any:
    """`scaler` itself: it already sees every device's part of the gradients."""
    return scaler


def shard_dataloader(
    dataloader: Any,
    meshes: ProcessMesh | Sequence[ProcessMesh],
    input_keys: Sequence[str] | None = None,
    shard_dims: Any = None,
    is_dataset_splitted: bool = False,
    dense_tensor_idx: Any = None,
) -> ShardDataloader:
    """The loader's batches on a mesh, with their first axis split along the mesh's dimension `shard_dims`.

    `meshes` and `shard_dims` may be lists, with an entry for each field of a batch; `input_keys` orders a dict's.
    With `is_dataset_splitted`, or a `DistributedBatchSampler`, each rank's loader gives only that rank's part.
    """
    if dense_tensor_idx is not None:
        raise Unimplemented("shard_dataloader with dense_tensor_idx")
    if is_dataset_splitted and shard_dims is None:
        raise InvalidArgument("is_dataset_splitted needs shard_dims, to say which ranks have different data")
    places, dims = _listed(meshes), _listed(shard_dims)
    if 1 != len(places) != len(dims) != 1:
        raise InvalidArgument(f"shard_dataloader got {len(places)} meshes and {len(dims)} shard_dims")
    pairs = [(places[n % len(places)], dims[n % len(dims)]) for n in range(max(len(places), len(dims)))]
    layouts = [Layout(mesh, [] if dim is None else [*[Replicate()] * mesh._axis(dim), Shard(0)]) for mesh, dim in pairs]
    if ParallelEnv().world_size == 1 or shard_dims is None:
        return ShardDataloader(dataloader, layouts, input_keys, False)
    if is_dataset_splitted or isinstance(getattr(dataloader, "batch_sampler", None), DistributedBatchSampler):
        return ShardDataloader(dataloader, layouts, input_keys, True)
    own = _own_share(dataloader, *pairs[0]) if len(set(pairs)) == 1 and pairs[0][1] is not None else None
    return ShardDataloader(dataloader if own is None else own, layouts, input_keys, own is not None)


def _own_share(loader: object, mesh: ProcessMesh, dim: int | str) -> DataLoader | None:
    """A loader that reads only this rank's part of each batch, if a DistributedBatchSampler can take over."""
    if not isinstance(loader, DataLoader) or type(batches := loader.batch_sampler) is not BatchSampler:
        return None
    count, position = mesh.get_dim_size(dim), mesh.get_rank_by_dim_and_process_id(dim, ParallelEnv().rank)
    is_plain = batches.shuffle or type(batches.sampler) is SequenceSampler
    if not is_plain or batches.batch_size % count or len(batches.sampler) != len(loader.dataset) or position < 0:
        return None
    own = copy.copy(loader)
    own._workers, own.batch_sampler = (
        None,
        DistributedBatchSampler(
            loader.dataset, batches.batch_size // count, count, position, batches.shuffle, batches.drop_last
        ),
    )
    return own


def _listed(given: Any) -> list[Any]:
    return list(given) if isinstance(given, (list, tuple)) else [given]


class ShardDataloader:
    """What `shard_dataloader` gives."""

    def __init__(self, loader: Any, layouts: list[Layout], keys: Sequence[str] | None, gives_parts: bool) -> None:
        self._loader, self._layouts, self._keys = loader, layouts, keys
        self._place = dtensor_from_local if gives_parts else shard_tensor
        self.batch_sampler = getattr(loader, "batch_sampler", None)

    def __len__(self) -> int:
        return len(self._loader)

    def __iter__(self) -> Iterator[Any]:
        for batch in self._loader:
            if isinstance(batch, Mapping):
                yield {**batch, **{key: self._placed(batch[key], n) for n, key in enumerate(self._keys or batch)}}
            else:
                yield (
                    self._placed(batch, 0)
                    if isinstance(batch, Tensor)
                    else list(map(self._placed, batch, range(len(batch))))
                )

    __call__ = __iter__

    def _placed(self, field: Any, number: int) -> Any:
        if 1 < len(self._layouts) <= number:
            raise InvalidArgument(f"a batch has more fields than the {len(self._layouts)} that have a mesh")
        layout = self._layouts[number % len(self._layouts)]
        return jax.tree.map(
            lambda x: self._place(x, layout.process_mesh, layout.placements) if isinstance(x, Tensor) else x, field
        )
