"""PaddlePaddle's API on JAX."""

from paddlejax import errors, static
from paddlejax._release import PADDLE_RELEASE
from paddlejax.static._loaded import LoadedProgram, LoDArray, TensorSpec, load_program

__version__ = PADDLE_RELEASE  # Libraries parse this to choose their code path.

__all__ = ["LoDArray", "LoadedProgram", "TensorSpec", "errors", "load_program", "static"]
