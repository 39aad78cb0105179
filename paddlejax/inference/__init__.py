"""Paddle's `paddle.inference`: run a saved program through a `Config`, a `Predictor` and its handles."""

from paddlejax._release import PADDLE_RELEASE, RELEASE
from paddlejax.inference._config import Config
from paddlejax.inference._enums import DataType, PlaceType, PrecisionType, get_num_bytes_of_data_type
from paddlejax.inference._handle import Tensor
from paddlejax.inference._mixed_precision import convert_to_mixed_precision
from paddlejax.inference._predictor import Predictor, PredictorPool, create_predictor

__all__ = [
    "Config",
    "DataType",
    "PlaceType",
    "PrecisionType",
    "Predictor",
    "PredictorPool",
    "Tensor",
    "convert_to_mixed_precision",
    "create_predictor",
    "get_num_bytes_of_data_type",
    "get_trt_compile_version",
    "get_trt_runtime_version",
    "get_version",
]


def get_version() -> str:
    """The Paddle release that is followed, and paddlejax's own, one to a line."""
    return f"version: {PADDLE_RELEASE}\npaddlejax: {RELEASE}\n"


def get_trt_compile_version() -> tuple[int, int, int]:
    """Zeros, which is how Paddle says that it was built without TensorRT."""
    return 0, 0, 0


def get_trt_runtime_version() -> tuple[int, int, int]:
    """Zeros: no TensorRT is loaded."""
    return 0, 0, 0
