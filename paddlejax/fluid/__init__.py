"""Paddle 1.8's `paddle.fluid`, over the modern API."""

import sys

import paddlejax as _paddle
from paddlejax import static as _modern
from paddlejax.fluid import (
    clip,
    core,
    dygraph,
    framework,
    initializer,
    io,
    layer_helper,
    layers,
    nets,
    optimizer,
    regularizer,
)
from paddlejax.fluid._adapting import advice as _advice
from paddlejax.fluid._adapting import renamed as _renamed
from paddlejax.fluid._feeding import DataFeeder, Executor
from paddlejax.fluid.core import CPUPlace, CUDAPinnedPlace, CUDAPlace, LoDTensor, Tensor, is_compiled_with_cuda
from paddlejax.fluid.dygraph import load_dygraph, save_dygraph
from paddlejax.fluid.framework import *
from paddlejax.fluid.io import DataLoader, load, load_program_state, save, set_program_state
from paddlejax.nn._param_attr import ParamAttr
from paddlejax.static import (
    BuildStrategy,
    CompiledProgram,
    ExecutionStrategy,
    Scope,
    WeightNormParamAttr,
    append_backward,
    cpu_places,
    device_guard,
    global_scope,
    gradients,
    scope_guard,
)
from paddlejax.utils import unique_name

__getattr__ = _advice(__name__)

data = _renamed("data", framework._static(_modern.data), "name shape dtype='float32' lod_level=0")
embedding = framework._static(_modern.nn.embedding)
one_hot = _renamed("one_hot", _paddle.nn.functional.one_hot, "input>x depth>num_classes allow_out_of_range>!=False")


def _add_paths(parent: object, names: str, module: object = None) -> None:
    """Paddle spread these names over more modules, which code imports by path."""
    vars(parent).setdefault("__path__", [])
    for name in names.split():
        vars(parent)[name] = sys.modules[f"{vars(parent)['__name__']}.{name}"] = module or parent  # type: ignore[assignment]


_add_paths(sys.modules[__name__], "backward compiler data_feeder executor input param_attr reader")
_add_paths(sys.modules[__name__], "unique_name", unique_name)
_add_paths(sys.modules[__name__], "core_avx", core)
_add_paths(layers, "control_flow learning_rate_scheduler loss metric_op nn ops tensor")
_add_paths(dygraph, "base checkpoint container layers learning_rate_scheduler nn")
