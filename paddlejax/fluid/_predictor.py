"""The predictor of Paddle 1.x, which takes and gives PaddleTensors."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import cast

import numpy as np
from numpy.typing import ArrayLike

from paddlejax._core.dtypes import BY_NAME
from paddlejax._core.errors import InvalidArgument, InvalidType
from paddlejax._engine.devices import to_host
from paddlejax._formats import saving
from paddlejax.inference import Config, DataType, Predictor
from paddlejax.inference._loaded import LoDArray


def _bytes_of(data: ArrayLike) -> np.ndarray:
    """Python's numbers are float32, whole or not."""
    return np.array(data, None if isinstance(data, np.ndarray) else np.float32, order="C").reshape(-1).view(np.uint8)


class PaddleBuf:
    """Bytes: so many zeros, or a copy of an array's or of a list of floats."""

    def __init__(self, data: int | ArrayLike = 0, /) -> None:
        self._bytes = np.zeros(data, np.uint8) if isinstance(data, int) else _bytes_of(data)

    def reset(self, data: ArrayLike, /) -> None:
        """Hold a copy of `data` instead."""
        self._bytes = _bytes_of(data)

    def resize(self, length: int, /) -> None:
        """Make room for at least so many bytes. If that takes new memory, the content is lost."""
        if length > self.length():
            self._bytes = np.zeros(length, np.uint8)

    def length(self) -> int:
        """The number of bytes."""
        return self._bytes.size

    def empty(self) -> bool:
        """Whether there are no bytes."""
        return not self._bytes.size

    def tolist(self, dtype: str, /) -> list[float]:
        """The bytes, read as numbers of that dtype."""
        if dtype not in BY_NAME:
            raise InvalidArgument(f"tolist takes the name of a dtype, got {dtype!r}")
        whole = self.length() - self.length() % BY_NAME[dtype].itemsize
        return cast("list[float]", self._bytes[:whole].view(BY_NAME[dtype]).tolist())

    def float_data(self) -> list[float]:
        """The bytes, read as float32."""
        return self.tolist("float32")

    def int32_data(self) -> list[float]:
        """The bytes, read as int32."""
        return self.tolist("int32")

    def int64_data(self) -> list[float]:
        """The bytes, read as int64."""
        return self.tolist("int64")


class PaddleTensor:
    """`data`, and the `dtype`, `shape` and `lod` to read it with. Each can be set.

    As in Paddle, an array becomes the first of int32, int64 and float32 that holds it. Without `copy` it is shared.
    """

    def __init__(
        self, data: ArrayLike | None = None, name: str = "", lod: Sequence[Sequence[int]] = (), copy: bool = True
    ) -> None:
        self.name, self.lod = name, [list(level) for level in lod]
        self.data, self.dtype, self.shape = PaddleBuf(), DataType.FLOAT32, list[int]()
        if data is None:
            return
        array = np.asarray(data)
        if not hasattr(data, "dtype"):  # Python's numbers.
            fits = array.dtype.kind == "i" and np.array_equal(array, array.astype(np.int32))
            array = array.astype(np.float32 if array.dtype.kind == "f" else np.int32 if fits else array.dtype)
        if not (dtype := next((x for x in ("int32", "int64", "float32") if np.can_cast(array.dtype, x)), None)):
            raise InvalidType(f"a PaddleTensor holds int32, int64 or float32, got {array.dtype}")
        self._hold(array.astype(dtype, order="C", copy=copy))

    def _hold(self, array: np.ndarray) -> PaddleTensor:
        self.data._bytes, self.shape = array.reshape(-1).view(np.uint8), list(array.shape)
        self.dtype = DataType[array.dtype.name.upper()]
        return self

    def as_ndarray(self) -> np.ndarray:
        """A copy of the elements."""
        dtype = BY_NAME[DataType(self.dtype).name.lower()]
        if min(self.shape, default=0) < 0 or math.prod(self.shape) * dtype.itemsize != self.data.length():
            kind = f"{dtype}{list(self.shape)}"
            raise InvalidArgument(f"PaddleTensor {self.name!r} is {kind}, but its data has {self.data.length()} bytes")
        return np.array(self.data._bytes.view(dtype).reshape(self.shape))


@dataclass(slots=True)
class NativeConfig:
    """The oldest way to name a program and a device. The share of memory and the number of threads are hints."""

    model_dir: str = ""
    prog_file: str = ""
    param_file: str = ""
    use_gpu: bool = False
    device: int = 0
    specify_input_name: bool = False
    fraction_of_gpu_memory: float = -1.0
    _threads: int = 1

    def set_cpu_math_library_num_threads(self, threads: int, /) -> None:
        """A tuning hint for Paddle's own engine. It does nothing here."""
        self._threads = threads

    def cpu_math_library_num_threads(self) -> int:
        """What this option was set to."""
        return self._threads

    def _modern(self) -> Config:
        config = Config(self.model_dir) if self.model_dir else Config(self.prog_file, self.param_file or None)
        config.enable_use_gpu(0, self.device) if self.use_gpu else config.disable_gpu()
        config.switch_specify_input_names(self.specify_input_name)  # type: ignore[attr-defined]
        return config


class PaddlePredictor(Predictor):
    """A Predictor under the names of Paddle 1.x."""

    get_input_tensor, get_output_tensor = Predictor.get_input_handle, Predictor.get_output_handle

    def __init__(self, config: Config | NativeConfig) -> None:
        super().__init__(config := config._modern() if isinstance(config, NativeConfig) else config)
        self._by_name = config.specify_input_name()  # type: ignore[attr-defined]

    def run(self, inputs: Sequence[PaddleTensor]) -> list[PaddleTensor]:  # type: ignore[override]
        """The outputs. The inputs count by position, or by name after `switch_specify_input_names`."""
        if not isinstance(inputs, list | tuple) or not all(isinstance(each, PaddleTensor) for each in inputs):
            raise InvalidType("run takes a list of PaddleTensors; for the handles, call zero_copy_run")
        arrays = [LoDArray(each.as_ndarray(), each.lod) for each in inputs]
        named = {each.name: array for each, array in zip(inputs, arrays) if self._by_name}
        results = self._results(self._program._in_order(() if self._by_name else arrays, named))
        return [
            PaddleTensor(None, name, lod)._hold(np.array(to_host(array), order="C"))
            for name, (array, lod) in zip(self.get_output_names(), results)
        ]

    def zero_copy_run(self) -> bool:
        """Compute the output handles from the input handles. A failure raises, so the result is True."""
        super().run()
        return True

    def get_serialized_program(self) -> bytes:
        """The program as a ProgramDesc."""
        return saving.serialize(self._program._saved).program

    def get_input_tensor_shape(self) -> dict[str, list[int]]:
        """The declared shape of each input."""
        return {spec.name: list(spec.shape or ()) for spec in self._program.inputs}


def create_paddle_predictor(config: Config | NativeConfig) -> PaddlePredictor:
    """Load and check the program that `config` names."""
    return PaddlePredictor(config)
