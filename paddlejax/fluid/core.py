"""The names of Paddle's C++ module that Python code uses."""

from types import SimpleNamespace

import paddlejax as paddle
from paddlejax import inference
from paddlejax.fluid import _predictor
from paddlejax.fluid._adapting import advice
from paddlejax.tensor._dense import DenseTensor
from paddlejax.tensor.storage import VarType

__getattr__ = advice(__name__)

CPUPlace, CUDAPlace, CUDAPinnedPlace = paddle.CPUPlace, paddle.CUDAPlace, paddle.CUDAPinnedPlace
is_compiled_with_cuda, is_compiled_with_rocm = paddle.is_compiled_with_cuda, paddle.is_compiled_with_rocm
is_compiled_with_xpu, get_cuda_device_count = paddle.is_compiled_with_xpu, paddle.device.cuda.device_count
Scope = _Scope = paddle.static.Scope
LoDTensor = Tensor = DenseTensor
VarBase, eager = paddle.Tensor, SimpleNamespace(Tensor=paddle.Tensor)
AnalysisConfig, NativeConfig = inference.Config, _predictor.NativeConfig
AnalysisPredictor = NativePaddlePredictor = PaddlePredictor = _predictor.PaddlePredictor
PaddleTensor, PaddleBuf = _predictor.PaddleTensor, _predictor.PaddleBuf
PaddleDType, PaddlePlace = inference.DataType, inference.PlaceType
PaddleInferPredictor, PredictorPool = inference.Predictor, inference.PredictorPool
ZeroCopyTensor = PaddleInferTensor = inference.Tensor
create_paddle_predictor, create_predictor = _predictor.create_paddle_predictor, inference.create_predictor
paddle_dtype_size = inference.get_num_bytes_of_data_type
VarDesc = SimpleNamespace(
    VarType=SimpleNamespace(
        **{name.upper(): getattr(paddle, name) for name in ("bool", "uint8", "int8", "int16", "int32", "int64")},
        **{f"FP{bits}": getattr(paddle, f"float{bits}") for bits in (16, 32, 64)},
        BF16=paddle.bfloat16,
        **VarType.__members__,
    )
)


class EOFException(Exception):
    """A DataLoader that was started has no more batches."""
