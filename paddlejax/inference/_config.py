"""Which program a predictor runs, and where."""

from __future__ import annotations

import logging
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any, TypeAlias

from paddlejax._core.dtypes import BY_NAME
from paddlejax._core.errors import InvalidArgument, InvalidType, NotFound
from paddlejax._engine import devices, passes
from paddlejax._formats import loading, locate
from paddlejax.inference._enums import PRECISION_NAMES, PrecisionType
from paddlejax.inference._loaded import LoadedProgram
from paddlejax.inference._options import EngineOptions

_Path: TypeAlias = "str | os.PathLike[str]"


class Config(EngineOptions):
    """The settings of a predictor. Takes what `set_model` takes, another Config to copy, or nothing.

    The program runs on the current device unless `disable_gpu`, `enable_use_gpu` or `enable_custom_device` chooses one.

    >>> paddle.jit.save(nn.Linear(3, 4), "net", input_spec=[paddle.static.InputSpec([None, 3])])
    >>> paddle.inference.Config("net.json", "net.pdiparams").prog_file()
    'net.json'
    """

    Precision = PrecisionType
    Float32, Int8, Half, Bfloat16 = PrecisionType

    def __init__(self, model: _Path | Config | None = None, params: _Path | None = None, /) -> None:
        self._folder = self._program = self._params = ""
        self._buffers: tuple[bytes, bytes] | None = None
        self._platform, self._index, self._pool_mb, self._fuse = "", 0, 100, True
        self._precision, self._cpu_bfloat16, self._full_ops = PrecisionType.Float32, False, frozenset[str]()
        self._bfloat16_ops = frozenset[str]()
        self._int8_ops: frozenset[str] | None = None
        self._hints = {}
        if isinstance(model, Config) and params is None:
            vars(self).update(vars(model), _hints=dict(model._hints))
        elif model is not None or params is not None:
            self.set_model(model, params)  # type: ignore[arg-type]

    def set_model(self, model: _Path, params: _Path | None = None, /) -> None:
        """Name the program: by its folder or prefix, by its two files, or by a folder and a prefix inside it."""
        model, self._buffers = _text(model), None
        if params is None:
            self._folder, self._program, self._params = model, "", ""
        elif os.path.isdir(model) and not os.path.isfile(params := _text(params)):
            program = locate.find_model(Path(model, params))
            self._folder, self._program, self._params = model, str(program), str(program.with_suffix(".pdiparams"))
        else:
            self._folder, self._program, self._params = "", model, _text(params)

    def set_prog_file(self, path: _Path, /) -> None:
        """Name the program file."""
        self._program, self._buffers = _text(path), None

    def set_params_file(self, path: _Path, /) -> None:
        """Name the combined parameter file."""
        self._params, self._buffers = _text(path), None

    def set_model_buffer(self, program: bytes, program_size: int, params: bytes, params_size: int, /) -> None:
        """Give the two files' contents, of which the first `program_size` and `params_size` bytes count."""
        self._buffers = _head(program, program_size), _head(params, params_size)

    def model_dir(self) -> str:
        """The folder or prefix that was given, if any."""
        return self._folder

    def prog_file(self) -> str:
        """The program file that was given, if any."""
        return self._program

    def params_file(self) -> str:
        """The parameter file that was given, if any."""
        return self._params

    def model_from_memory(self) -> bool:
        """Whether the program comes from `set_model_buffer`."""
        return self._buffers is not None

    def disable_gpu(self) -> None:
        """Run on the CPU, whatever other devices JAX has."""
        self._platform, self._index, self._precision = "cpu", 0, PrecisionType.Float32

    def enable_use_gpu(
        self, memory_pool_init_size_mb: int, device_id: int = 0, precision_mode: PrecisionType = PrecisionType.Float32
    ) -> None:
        """Run on one of JAX's GPUs; Unavailable if it has none. The pool's size is a hint: JAX manages the memory."""
        self.enable_custom_device("gpu", device_id, precision_mode)
        self._pool_mb = memory_pool_init_size_mb

    def enable_custom_device(
        self, device_type: str, device_id: int = 0, precision: PrecisionType = PrecisionType.Float32
    ) -> None:
        """Run on a device of a PJRT plug-in, such as `tpu`; Unavailable if JAX has none."""
        if precision not in list(PrecisionType):
            raise InvalidArgument(f"precision must be a PrecisionType, got {precision!r}")
        devices.find(kind := devices.parse(device_type)[0], device_id)
        self._platform, self._index, self._precision = kind, device_id, PrecisionType(precision)

    def enable_onednn_bfloat16(self) -> None:
        """On the CPU, run convolutions and matrix products in bfloat16."""
        self._cpu_bfloat16 = True

    enable_mkldnn_bfloat16 = enable_onednn_bfloat16

    def set_bfloat16_op(self, ops: Iterable[str], /) -> None:
        """Limit `enable_onednn_bfloat16` to these ops."""
        self._bfloat16_ops = frozenset(ops)

    def enable_onednn_int8(self, mkldnn_int8_enabled_op_types: Iterable[str] = ()) -> None:
        """On the CPU, run a quantised program's products on integers: those of these ops, or else all."""
        self._int8_ops = frozenset(mkldnn_int8_enabled_op_types)

    def onednn_int8_enabled(self) -> bool:
        """Whether `enable_onednn_int8` was called."""
        return self._int8_ops is not None

    enable_mkldnn_int8, mkldnn_int8_enabled = enable_onednn_int8, onednn_int8_enabled

    def exp_disable_mixed_precision_ops(self, ops: Iterable[str], /) -> None:
        """Keep these ops in float32."""
        self._full_ops = frozenset(ops)

    def use_gpu(self) -> bool:
        """Whether the program is meant for a GPU."""
        return self._kind() == "gpu"

    def gpu_device_id(self) -> int:
        """The GPU that `enable_use_gpu` chose."""
        return self._index

    def memory_pool_init_size_mb(self) -> int:
        """The size that `enable_use_gpu` was given."""
        return self._pool_mb

    def switch_ir_optim(self, x: bool = True) -> None:
        """Turn the passes that fuse ops and change their layout on or off."""
        self._fuse = bool(x)

    def ir_optim(self) -> bool:
        """Whether ops are fused and laid out anew."""
        return self._fuse

    def summary(self) -> str:
        """The settings that have an effect, one to a line."""
        rows = {"model": self._title(), "device": devices.name_of(self._device()), "ir_optim": self._fuse}
        rows |= {"precision": name} if (name := str(self._chosen_precision())) else {}
        return "".join(f"{name:<10}{value}\n" for name, value in rows.items())

    def _title(self) -> str:
        return "program" if self._buffers else self._program or self._folder

    def _device(self) -> Any:
        return devices.find(self._platform, self._index) if self._platform else devices.current()

    def _kind(self) -> str:
        """The kind of device that was asked for, wherever `PADDLEJAX_DEVICE` sends it."""
        return self._platform or devices.locate(devices.current())[0]

    def _chosen_precision(self) -> passes.Precision:
        precision, is_cpu = passes.Precision.named(PRECISION_NAMES.get(self._precision)), self._kind() == "cpu"
        if is_cpu and self._cpu_bfloat16:
            precision = precision._replace(half=BY_NAME["bfloat16"])
        if is_cpu and self._int8_ops is not None:
            precision = precision._replace(integer_ops=passes.products(self._int8_ops))
        return precision._replace(half_ops=passes.products(self._bfloat16_ops if is_cpu else (), self._full_ops))

    def _load(self) -> LoadedProgram:
        if not self._title():
            raise NotFound("the Config names no model; give it one, or call set_model or set_model_buffer")
        if self._buffers:
            saved = loading.load(*self._buffers)
        elif self._params:
            saved = loading.load(self._program or locate.find_model(Path(self._folder)), self._params)
        else:
            saved = loading.load(self._title())
        program = LoadedProgram(saved, self._title(), self._device(), self._fuse, self._chosen_precision())
        try:
            program._require_precision()
        except InvalidArgument as error:  # Paddle runs such a program too.
            logging.getLogger("paddlejax").warning("%s, so it runs in floating point", error.cause)
        return program


def _text(path: Any) -> str:
    if not isinstance(path, str | os.PathLike):
        raise InvalidType(f"a model's path must be a string, got {type(path).__name__}; bytes go to set_model_buffer")
    return os.fspath(path)


def _head(buffer: Any, size: int) -> bytes:
    data = buffer.encode() if isinstance(buffer, str) else buffer
    if not isinstance(data, bytes | bytearray | memoryview):
        raise InvalidType(f"set_model_buffer takes bytes, got {type(buffer).__name__}")
    if not 0 <= size <= len(data):
        raise InvalidArgument(f"set_model_buffer was given a size of {size} for {len(data)} bytes")
    return bytes(data[:size])
