"""A model as a list of layers, of which each stage of a pipeline builds and runs its own range."""

from __future__ import annotations

import functools
import itertools
import operator
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from paddlejax._core.errors import InvalidArgument, InvalidType, Unimplemented
from paddlejax._eager import rows, tape
from paddlejax._eager.random import GeneratorState, generator
from paddlejax._eager.tensor import Tensor
from paddlejax.distributed._groups import Group, get_rank
from paddlejax.distributed.fleet._mp_ops import summed
from paddlejax.distributed.fleet._topology import CommunicateTopology, get_hybrid_communicate_group, own_group
from paddlejax.distributed.fleet._wrappers import copy_from_first
from paddlejax.distributed.fleet.utils import recompute
from paddlejax.nn import Layer, LayerDict
from paddlejax.tensor import zeros

Function = Callable[..., Any]


class LayerDesc:
    """A Layer's class and arguments, so that only the stage that runs it builds it."""

    def __init__(self, layer_func: type[Layer], *inputs: object, **kwargs: object) -> None:
        if not (isinstance(layer_func, type) and issubclass(layer_func, Layer)):
            raise InvalidType(f"a LayerDesc takes a subclass of Layer, got {layer_func!r}")
        self.layer_func, self.inputs, self.kwargs = layer_func, inputs, kwargs

    def build_layer(self) -> Layer:
        """A new instance."""
        build: Callable[..., Layer] = self.layer_func
        return build(*self.inputs, **self.kwargs)


class SharedLayerDesc(LayerDesc):
    """A layer that stands wherever `key` does. Between stages, the weights named by `shared_weight_attr` are tied.

    `forward_func(layer, input)` is called in place of the layer, if it is given.
    """

    def __init__(
        self,
        key: str,
        layer_func: type[Layer],
        forward_func: Function | None = None,
        shared_weight_attr: str | Sequence[str] = "weight",
        *inputs: object,
        **kwargs: object,
    ) -> None:
        super().__init__(layer_func, *inputs, **kwargs)
        self.layer_name, self.forward_func = key, forward_func
        self.shared_weight_attr = [shared_weight_attr] if isinstance(shared_weight_attr, str) else shared_weight_attr


class PipelineLayer(Layer):
    """This rank's stage of `layers`: Layers, `LayerDesc`s and functions, each of which takes the last one's result.

    `seg_method` is "uniform", "layer:PATTERN" to share evenly the layers whose class name matches, or the index where
    each stage starts. `loss_fn(output, label)` runs on the last stage. With `recompute_interval`, only the inputs of
    that many layers at a time are kept for the backward pass. `recompute_ctx` and `use_cudagraph` are hints, and do
    nothing. A described layer's first weights depend on the seed and its index, and not on the number of stages.
    """

    def __init__(
        self,
        layers: Sequence[LayerDesc | Function],
        num_stages: int | None = None,
        topology: CommunicateTopology | None = None,
        loss_fn: Function | Sequence[Function] | None = None,
        seg_method: str | Sequence[int] = "uniform",
        recompute_interval: int = 0,
        recompute_ctx: Mapping[str, object] | None = None,
        num_virtual_pipeline_stages: int | None = None,
        use_cudagraph: bool = False,
        use_dualpipev: bool = False,
    ) -> None:
        Layer.__init__(self)  # Libraries mix this class with their own base, which they set up themselves.
        if (num_virtual_pipeline_stages or 1) > 1 or use_dualpipev:
            raise Unimplemented("a pipeline with several chunks on a stage: num_virtual_pipeline_stages, use_dualpipev")
        self._topo = topology or get_hybrid_communicate_group().topology()
        self._num_stages, self._stage_id = self._topo.get_dim("pipe"), self._topo.get_coord(get_rank()).pipe
        if num_stages not in (None, self._num_stages):
            raise InvalidArgument(f"num_stages is {num_stages}, but fleet's pp_degree is {self._num_stages}")
        self._layers_desc, self._recompute_interval = list(layers), recompute_interval
        self._loss_fn = list(loss_fn) if isinstance(loss_fn, Sequence) else [loss_fn]
        self.segment_parts = _boundaries(self._layers_desc, self._num_stages, seg_method)
        self._start_pos, self._end_pos = self.segment_parts[self._stage_id : self._stage_id + 2]
        self.shared_layers = LayerDict()
        outer = generator.get_state()
        self.run_function = [self._build(index, outer) for index in range(self._start_pos, self._end_pos)]
        generator.set_state(GeneratorState(outer.seed, outer.draws + 1))
        self._tied = self._tie()
        self._synchronize_shared_weights()

    def _build(self, index: int, outer: GeneratorState) -> Function:
        item = self._layers_desc[index]
        generator.set_state(GeneratorState(hash((outer.seed, outer.draws, index)) % 2**32, 0))
        if isinstance(item, SharedLayerDesc):
            if item.layer_name not in self.shared_layers:
                self.shared_layers[item.layer_name] = item.build_layer()
            layer = self.shared_layers[item.layer_name]
            return functools.partial(item.forward_func, layer) if item.forward_func else layer
        function = item.build_layer() if isinstance(item, LayerDesc) else item
        return self.add_sublayer(str(index), function) if isinstance(function, Layer) else function

    def _tie(self) -> list[tuple[Tensor, Group]]:
        """This stage's weights that others have too, each with the ranks that have it."""
        stages: dict[tuple[str, str], set[int]] = {}
        for index, item in enumerate(self._layers_desc):
            if isinstance(item, SharedLayerDesc):
                for name in item.shared_weight_attr:
                    stages.setdefault((item.layer_name, name), set()).add(self.get_stage_from_index(index))
        tied = []
        for (key, name), users in stages.items():
            if len(users) > 1:
                group = own_group([[line[stage] for stage in users] for line in self._topo.get_comm_list("pipe")])
                if self._stage_id in users:
                    weight = operator.attrgetter(name)(self.shared_layers[key])
                    weight.is_firstly_shared = group.rank == 0
                    tied.append((weight, group))
        return tied

    def _synchronize_shared_weights(self) -> None:
        """Libraries call this again after their own initialisation."""
        for weight, group in self._tied:
            copy_from_first([weight], group)

    def get_stage_from_index(self, layer_idx: int) -> int:
        """The stage that runs that item of the list."""
        if not 0 <= layer_idx < len(self._layers_desc):
            raise InvalidArgument(f"there are {len(self._layers_desc)} layers, got the index {layer_idx}")
        return sum(end <= layer_idx for end in self.segment_parts[1:])

    def get_num_virtual_stages(self) -> int:
        """1: each stage has one range of layers."""
        return 1

    def allreduce_shared_weight_gradients(self) -> None:
        """Give each tied weight the sum of its stages' gradients."""
        for weight, group in self._tied:
            if not weight.stop_gradient:
                own = zeros(weight.shape, weight._grad_dtype or weight.dtype) if weight._grad is None else weight._grad
                weight._grad = None
                tape.accumulate(weight, summed(rows.spread(own), group))

    def forward(self, input: object) -> object:
        if not (self._recompute_interval and self.training):
            return _through(self.run_function, input)
        for start in range(0, len(self.run_function), self._recompute_interval):
            input = recompute(_through, self.run_function[start : start + self._recompute_interval], input)
        return input


def _through(functions: Sequence[Function], value: object) -> object:
    for function in functions:
        value = function(value)
    return value


def _boundaries(items: Sequence[LayerDesc | Function], stages: int, method: str | Sequence[int]) -> list[int]:
    """The index at which each stage starts, and then the number of items."""
    if not isinstance(method, str):
        starts = list(method[:-1] if len(method) == stages + 1 and method[-1] == len(items) else method)
    elif method == "uniform":
        size, spare = divmod(len(items), stages)  # As in Paddle, the last stages take the spare ones.
        starts = [stage * size + max(stage - (stages - spare), 0) for stage in range(stages)]
    elif method.startswith("layer:"):
        kinds = [each.layer_func if isinstance(each, LayerDesc) else each for each in items]
        names = [getattr(each, "__name__", type(each).__name__) for each in kinds]
        ends = [n + 1 for n, name in enumerate(names) if re.search(method.removeprefix("layer:"), name, re.IGNORECASE)]
        if not ends or len(ends) % stages:
            raise InvalidArgument(f"{method!r} matches {len(ends)} layers, which {stages} stages cannot share evenly")
        size = len(ends) // stages
        starts = [0, *ends[size - 1 : -1 : size]]
    else:
        raise InvalidArgument(f"seg_method must be 'uniform', 'layer:PATTERN' or a list of indices, got {method!r}")
    bounds = [*starts, len(items)]
    if len(starts) != stages or starts[0] or any(start >= end for start, end in itertools.pairwise(bounds)):
        raise InvalidArgument(f"seg_method {method!r} does not cut {len(items)} layers into {stages} stages")
    return bounds
