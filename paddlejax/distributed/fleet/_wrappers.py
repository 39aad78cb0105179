"""What fleet puts around a model."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import jax

from paddlejax._eager.tensor import Tensor
from paddlejax.distributed import _vectors
from paddlejax.distributed._groups import Group
from paddlejax.distributed.fleet._sequence_parallel import sum_gradients_over_sequence
from paddlejax.distributed.fleet._strategy import DistributedStrategy
from paddlejax.distributed.fleet._topology import HybridCommunicateGroup
from paddlejax.distributed.parallel import _in_buckets, sync_params_buffers
from paddlejax.nn import Layer


def copy_from_first(tensors: Iterable[Tensor], group: Group) -> None:
    """Give every rank the first one's values."""
    if group.nranks > 1:
        _in_buckets(_vectors.copied, 0, {id(each): each for each in tensors}.values(), group, 128)


def start_alike(model: Layer, *groups: Group) -> None:
    """Give every rank the weights of the first in each group."""
    for group in groups:
        if group.nranks > 1:
            sync_params_buffers(model, group, group.ranks[0])


def is_split(tensor: Tensor) -> bool:
    """Whether each rank on the model axis has another part of it."""
    return getattr(tensor, "is_distributed", False)


class Wrapper(Layer):
    """Has the state dict and the attributes of the layer inside."""

    def __init__(self, layers: Layer) -> None:
        super().__init__(f"{layers.full_name()}_parallel")
        self._layers = layers

    def __getattr__(self, name: str) -> Any:
        try:
            return super().__getattr__(name)
        except AttributeError:
            if name.startswith("_"):
                raise
            return getattr(self._layers, name)

    def state_dict(self, *args: Any, **kwargs: Any) -> Any:
        """The wrapped layer's, with no prefix."""
        return self._layers.state_dict(*args, **kwargs)

    def set_state_dict(self, *args: Any, **kwargs: Any) -> Any:
        """The wrapped layer's."""
        return self._layers.set_state_dict(*args, **kwargs)

    set_dict = load_dict = set_state_dict


class TensorParallel(Wrapper):
    """`layers`, with every copy of a weight starting as the first rank's. The optimizer combines the gradients.

    The ranks on the model axis all get the first one's input tensors, unless `need_broadcast_data` is off.
    """

    def __init__(self, layers: Layer, hcg: HybridCommunicateGroup, strategy: DistributedStrategy | None = None) -> None:
        super().__init__(layers)
        self._hcg, self._strategy = hcg, strategy or DistributedStrategy()
        copied = [each for each in layers.state_dict().values() if not is_split(each)]
        copy_from_first(copied, hcg.get_model_parallel_group())
        start_alike(layers, hcg.get_sharding_parallel_group(), hcg.get_data_parallel_group())
        sum_gradients_over_sequence(layers.parameters())

    def forward(self, *inputs: object, **kwargs: object) -> object:
        if self._strategy.hybrid_configs["mp_configs"].need_broadcast_data:
            tensors = [each for each in jax.tree.leaves((inputs, kwargs)) if isinstance(each, Tensor)]
            copy_from_first(tensors, self._hcg.get_model_parallel_group())
        return self._layers(*inputs, **kwargs)


ShardingParallel = TensorParallel
