"""Paddle's `paddle.static`: programs as graphs."""

from paddlejax import tensor as _tensor
from paddlejax._builder import arrays as _arrays
from paddlejax._builder.spec import InputSpec
from paddlejax.nn._param_attr import create_parameter
from paddlejax.static import attributes, nn, quantization
from paddlejax.static._callbacks import Print, py_func
from paddlejax.static._checkpoints import load, load_program_state, save, set_program_state
from paddlejax.static._executor import BuildStrategy, CompiledProgram, ExecutionStrategy, Executor
from paddlejax.static._inference_model import (
    deserialize_persistables,
    deserialize_program,
    load_from_file,
    load_inference_model,
    normalize_program,
    save_inference_model,
    save_to_file,
    serialize_persistables,
    serialize_program,
)
from paddlejax.static._metrics import accuracy, auc
from paddlejax.static._placement import cpu_places, cuda_places, device_guard, name_scope
from paddlejax.static._printing import print_var
from paddlejax.static._program import (
    Program,
    append_backward,
    data,
    default_main_program,
    default_startup_program,
    gradients,
    program_guard,
)
from paddlejax.static._scope import Scope, global_scope, scope_guard
from paddlejax.static._variable import Variable, create_global_var
from paddlejax.static._weights import ExponentialMovingAverage, WeightNormParamAttr

__all__ = [name for name in globals() if not name.startswith("_")]

# Paddle keeps these among the tensor functions, which cannot import this package.
vars(_tensor).update({name: getattr(_arrays, name) for name in _arrays.__all__})
vars(_tensor.manipulation).update(tensor_array_to_tensor=_arrays.tensor_array_to_tensor)
