"""PaddlePaddle's API on JAX."""

from paddlejax import device, errors, inference, static, version
from paddlejax._alias import install_as_paddle
from paddlejax._release import PADDLE_RELEASE
from paddlejax.device import (
    get_device,
    is_compiled_with_cinn,
    is_compiled_with_cuda,
    is_compiled_with_custom_device,
    is_compiled_with_ipu,
    is_compiled_with_rocm,
    is_compiled_with_xpu,
)
from paddlejax.static._loaded import LoadedProgram, LoDArray, TensorSpec, load_program

__version__ = PADDLE_RELEASE  # Libraries parse this to choose their code path.

__all__ = [
    "LoDArray",
    "LoadedProgram",
    "TensorSpec",
    "device",
    "errors",
    "get_device",
    "inference",
    "install_as_paddle",
    "is_compiled_with_cinn",
    "is_compiled_with_cuda",
    "is_compiled_with_custom_device",
    "is_compiled_with_ipu",
    "is_compiled_with_rocm",
    "is_compiled_with_xpu",
    "load_program",
    "static",
    "version",
]
