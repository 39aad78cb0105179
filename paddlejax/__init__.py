"""PaddlePaddle's API on JAX."""

from importlib import import_module as _import_module
from importlib.util import find_spec as _find_spec
from math import e, inf, nan, pi
from pkgutil import iter_modules as _iter_modules

from paddlejax import (
    _jupyter,
    autograd,
    device,
    errors,
    inference,
    io,
    jit,
    linalg,
    nn,
    optimizer,
    reader,
    regularizer,
    static,
    utils,
    version,
)
from paddlejax._alias import install_as_paddle
from paddlejax._compat import members as _members
from paddlejax._compat import older_calls as _older_calls
from paddlejax._compat.missing import absence as _absence
from paddlejax._compat.paths import add_paths as _add_paths
from paddlejax._core.dtypes import BY_NAME as _BY_NAME
from paddlejax._core.flags import get_flags, set_flags
from paddlejax._eager.dtypes import DTYPES as _DTYPES
from paddlejax._eager.dtypes import dtype, get_default_dtype, set_default_dtype
from paddlejax._eager.dtypes import paddle_dtype as _paddle_dtype
from paddlejax._eager.graph_mode import in_dynamic_mode
from paddlejax._eager.limits import finfo, iinfo
from paddlejax._eager.random import Generator
from paddlejax._eager.tensor import Size, Tensor
from paddlejax._engine.bounded.padded import Padded
from paddlejax._engine.xla.report import compile_report
from paddlejax._formats.custom_ops import register_op
from paddlejax._release import PADDLE_RELEASE
from paddlejax.autograd import enable_grad, grad, is_grad_enabled, no_grad, set_grad_enabled
from paddlejax.device import (
    get_cudnn_version,
    get_device,
    is_compiled_with_cinn,
    is_compiled_with_cuda,
    is_compiled_with_custom_device,
    is_compiled_with_distribute,
    is_compiled_with_ipu,
    is_compiled_with_rocm,
    is_compiled_with_xpu,
    set_device,
)
from paddlejax.device._place import CPUPlace, CUDAPinnedPlace, CUDAPlace, CustomPlace, TPUPlace, XPUPlace
from paddlejax.inference._loaded import LoadedProgram, LoDArray, TensorSpec, load_program
from paddlejax.io._checkpoints import load, save
from paddlejax.linalg import cdist, cholesky, dist, eigvalsh, inverse, matrix_transpose, norm
from paddlejax.nn._param_attr import ParamAttr, create_parameter
from paddlejax.nn.functional import adaptive_avg_pool1d, conv1d, conv2d, conv3d, group_norm, layer_norm
from paddlejax.nn.functional.loss import pdist
from paddlejax.nn.initializer import LazyGuard
from paddlejax.reader import batch
from paddlejax.static._program import disable_static, enable_static
from paddlejax.tensor import *
from paddlejax.tensor._exports import LazyMethod as _LazyMethod
from paddlejax.tensor._exports import call_as as _call_as
from paddlejax.tensor.creation import as_tensor as _as_tensor
from paddlejax.utils.dlpack import from_dlpack, to_dlpack

__version__ = PADDLE_RELEASE  # Libraries parse this to choose their code path.
__git_commit__ = version.commit

newaxis = None
bool, uint8, int8, int16, int32, int64 = map(_paddle_dtype, ("bool", "uint8", "int8", "int16", "int32", "int64"))
float16, bfloat16, float32, float64 = map(_paddle_dtype, ("float16", "bfloat16", "float32", "float64"))
complex64, complex128 = map(_paddle_dtype, ("complex64", "complex128"))
float8_e4m3fn, float8_e5m2 = map(_paddle_dtype, ("float8_e4m3fn", "float8_e5m2"))
uint16, uint32, uint64 = (_DTYPES[_BY_NAME[name]] for name in ("uint16", "uint32", "uint64"))
half, float, double, cfloat, cdouble = float16, float32, float64, complex64, complex128
short, int, long = int16, int32, int64

# As in Paddle, these two modules can be called.
_call_as(device, device.Device)
_call_as(_import_module(f"{__name__}.tensor"), _as_tensor)

# These methods are functions of packages that build on Tensor.
for _home, _name in (f"{__name__}.signal", "stft"), (f"{__name__}.signal", "istft"), (__name__, "create_parameter"):
    setattr(Tensor, _name, _LazyMethod(_home, _name))

__all__ = [name for name in globals() if not name.startswith("_") and name not in ("ops", "PADDLE_RELEASE")]
# Names whose modules are imported on first use.
_HOMES = {"DataParallel": "distributed", "Model": "hapi", "flops": "hapi", "summary": "hapi"}
_HOMES |= dict.fromkeys(["autocast", "is_autocast_enabled"], "amp")
_HOMES |= dict.fromkeys(["get_autocast_dtype", "get_autocast_cpu_dtype", "get_autocast_gpu_dtype"], "amp")
__all__ += [*_HOMES, "disable_signal_handler"]
_add_paths(__name__)


def __getattr__(name: str) -> object:
    """The other public modules are imported on first use."""
    if name == "paddle":  # Paddle imports itself, and some code has come to rely on that.
        return _import_module(__name__)
    if name in _HOMES:
        return getattr(_import_module(f"{__name__}.{_HOMES[name]}"), name)
    if name.startswith("_") or not name.isidentifier() or not _find_spec(f"{__name__}.{name}"):
        raise _absence("paddle", name)
    return _import_module(f"{__name__}.{name}")


def __dir__() -> list[str]:
    """With the modules that are not imported yet, for completion."""
    modules = _iter_modules(globals()["__path__"])
    return list({*globals(), *_HOMES, *(each.name for each in modules if not each.name.startswith("_"))})


def disable_signal_handler() -> None:
    """There is nothing to disable: paddlejax installs no signal handlers."""


def load_ipython_extension(shell: object) -> None:
    """What `%load_ext paddlejax` calls."""
    _import_module("paddlejax._jupyter.extension").load(shell)


def unload_ipython_extension(shell: object) -> None:
    """What `%unload_ext paddlejax` calls."""
    _import_module("paddlejax._jupyter.extension").unload(shell)
