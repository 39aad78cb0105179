"""`parallelize`: sharding a model from a plan, on a mesh whose dimensions are named `dp` and `mp`."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from typing import Any

from paddlejax._core.errors import InvalidArgument, Unimplemented
from paddlejax._eager.meshes import Layout, Placement, ProcessMesh, Replicate, Shard, get_mesh
from paddlejax._eager.tensor import Tensor
from paddlejax.distributed.auto_parallel._tensors import lay_out, reshard
from paddlejax.distributed.auto_parallel._training import STAGES, shard_layer, shard_optimizer
from paddlejax.nn.layer.layers import Layer
from paddlejax.optimizer import Optimizer

_PARTS = ("weight", "bias")


def _split(layer: Layer, mesh: ProcessMesh, parts: tuple[str, ...], **axes: int) -> None:
    for name, axis in axes.items():
        if name in parts and (parameter := getattr(layer, name, None)) is not None:
            lay_out(parameter, Layout(mesh, [*[Replicate()] * mesh._axis("mp"), Shard(axis)]))


def _placed(x: Tensor, mesh: ProcessMesh, placement: Placement) -> Tensor:
    """`x` with another placement along `mp`."""
    placements = list(x.placements or [Replicate()] * mesh.ndim)
    placements[mesh._axis("mp")] = placement
    return reshard(x, mesh, placements)


class ColWiseParallel:
    """Splits the columns of a layer's weight, and its bias. With `gather_output`, each device gets all the result."""

    def __init__(self, gather_output: bool = False) -> None:
        self.gather_output = gather_output

    def _apply(self, layer: Layer, mesh: ProcessMesh, parts: tuple[str, ...]) -> None:
        _split(layer, mesh, parts, weight=1, bias=0)
        if self.gather_output:
            layer.register_forward_post_hook(lambda _, inputs, output: _placed(output, mesh, Replicate()))


class RowWiseParallel:
    """Splits the rows of a layer's weight. `is_input_parallel` is a hint: XLA splits an input that is still whole."""

    def __init__(self, is_input_parallel: bool = True) -> None:
        self.is_input_parallel = is_input_parallel

    def _apply(self, layer: Layer, mesh: ProcessMesh, parts: tuple[str, ...]) -> None:
        _split(layer, mesh, parts, weight=0)


class PrepareLayerInput:
    """Makes `fn(process_mesh=mesh)` a hook before the layer."""

    def __init__(self, fn: Callable[..., Any] | None = None) -> None:
        if not callable(fn):
            raise InvalidArgument(f"{type(self).__name__} takes a function of process_mesh, got {fn!r}")
        self.fn = fn

    def _apply(self, layer: Layer, mesh: ProcessMesh, parts: tuple[str, ...]) -> None:
        layer.register_forward_pre_hook(self.fn(process_mesh=mesh))


class PrepareLayerOutput(PrepareLayerInput):
    """Makes `fn(process_mesh=mesh)` a hook after the layer."""

    def _apply(self, layer: Layer, mesh: ProcessMesh, parts: tuple[str, ...]) -> None:
        layer.register_forward_post_hook(self.fn(process_mesh=mesh))


class _SequencePlan:
    """Moves a layer's first input, its first output or both between whole sequences and ones split along `mp`.

    With `need_transpose`, whole ones are [batch, length, width] and split ones [length, batch, width].
    """

    _splits: tuple[bool | None, bool | None]  # For the input and the output. None leaves one alone.

    def __init__(self, need_transpose: bool = True) -> None:
        self.need_transpose = need_transpose

    def _apply(self, layer: Layer, mesh: ProcessMesh, parts: tuple[str, ...]) -> None:
        def moved(given: Any, splits: bool | None) -> Any:
            if isinstance(given, (tuple, list)):
                return type(given)([moved(given[0], splits), *given[1:]])
            x = given.transpose([1, 0, 2]) if self.need_transpose else given
            return _placed(x, mesh, Shard(0) if splits else Replicate())

        if self._splits[0] is not None:
            layer.register_forward_pre_hook(lambda _, inputs: moved(inputs, self._splits[0]))
        if self._splits[1] is not None:
            layer.register_forward_post_hook(lambda _, inputs, output: moved(output, self._splits[1]))


class SequenceParallelBegin(_SequencePlan):
    """Sequences are split after this layer."""

    _splits = None, True


class SequenceParallelEnd(_SequencePlan):
    """Sequences are whole again before this layer."""

    _splits = False, None


class SequenceParallelDisable(_SequencePlan):
    """Sequences are whole for this layer alone."""

    _splits = False, True


class SequenceParallelEnable(_SequencePlan):
    """Sequences are split for this layer alone."""

    _splits = True, False

    def __init__(self) -> None:
        super().__init__(need_transpose=True)


def parallelize(
    model: Layer,
    optimizer: Optimizer | None = None,
    mesh: ProcessMesh | None = None,
    config: Mapping[str, Any] | None = None,
) -> tuple[Layer, Optimizer | None]:
    """Shard the two in place, and return them. Without a mesh or a config they stay as they are.

    `config["mp_config"]["parallelize_plan"]` maps regular expressions for layer names, perhaps with `.weight` or
    `.bias` after them, to plans. `config["dp_config"]["sharding_level"]` is 0, or the number of a `ShardingStage`.
    """
    mesh = mesh or get_mesh()
    if mesh is None or not config:
        return model, optimizer
    if others := [key for key in config if key not in ("dp_config", "mp_config") and config[key]]:
        raise Unimplemented(f"parallelize's {', '.join(others)}; it takes dp_config and mp_config")
    if (level := int((config.get("dp_config") or {}).get("sharding_level", 0))) not in STAGES:
        raise InvalidArgument(f"sharding_level must be 0, 1, 2 or 3, got {level}")
    for key, plans in (config.get("mp_config") or {}).get("parallelize_plan", {}).items():
        pattern, _, last = key.rpartition(".")
        pattern, parts = (pattern, (last,)) if last in _PARTS else (key, _PARTS)
        for name, layer in model.named_sublayers():
            if re.fullmatch(pattern, name):
                for plan in plans if isinstance(plans, list) else [plans]:
                    plan._apply(layer, mesh, parts)
    shard_layer(model, mesh)
    if optimizer is not None and (stage := STAGES[level]):
        shard_optimizer(optimizer, stage("dp", mesh))
    return model, optimizer
