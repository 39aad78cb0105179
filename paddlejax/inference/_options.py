"""Config's options for Paddle's own engines, as tables: hints, which do nothing here, and features that are refused."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

from paddlejax._core.errors import Unimplemented


class _Hint(NamedTuple):
    """A method that tunes speed, memory or logging in Paddle, and never the result."""

    parameters: dict[str, Any]  # With their defaults.
    getter: str = ""  # The method that reports the first argument, or else `value`.
    value: Any = True


_NEEDED = inspect.Parameter.empty
_HINTS = {
    "delete_pass": _Hint({"name": _NEEDED}),
    "disable_glog_info": _Hint({}, "glog_info_disabled"),
    "disable_onednn": _Hint({}, "onednn_enabled", False),
    "disable_onednn_fc_passes": _Hint({}),
    "disable_onnxruntime": _Hint({}),
    "enable_cinn": _Hint({}),
    "enable_memory_optim": _Hint({"x": True}),
    "enable_new_executor": _Hint({"x": True}),
    "enable_new_ir": _Hint({"x": True}, "new_ir_enabled"),
    "enable_onednn": _Hint({}, "onednn_enabled"),
    "exp_disable_tensorrt_ops": _Hint({"ops": _NEEDED}),
    "exp_enable_use_cutlass": _Hint({}),
    "set_cpu_math_library_num_threads": _Hint({"threads": _NEEDED}, "cpu_math_library_num_threads"),
    "set_onednn_cache_capacity": _Hint({"capacity": 0}),
    "set_onednn_op": _Hint({"ops": _NEEDED}),
    "set_optim_cache_dir": _Hint({"folder": _NEEDED}),
    "set_optimization_level": _Hint({"opt_level": 2}),
    "switch_specify_input_names": _Hint({"x": True}, "specify_input_name"),
    "switch_use_feed_fetch_ops": _Hint({"x": True}, "use_feed_fetch_ops_enabled"),
}
_REFUSED = {
    "TensorRT": "collect_shape_range_info enable_tensorrt_dla enable_tensorrt_engine enable_tensorrt_memory_optim"
    " enable_tensorrt_varseqlen enable_tuned_tensorrt_dynamic_shape set_trt_dynamic_shape_info",
    "this way of lowering the precision": "enable_low_precision_io exp_enable_mixed_precision_ops",
    "this kind of device": "enable_ipu enable_xpu set_xpu_config set_xpu_device_id",
    "an engine other than XLA": "enable_onnxruntime enable_openvino_engine enable_ort_optimization",
    "working with Paddle's passes": "enable_custom_passes enable_save_optim_model pass_builder switch_ir_debug"
    " use_optimized_model",
    "Paddle's profiler (use jax.profiler)": "enable_profile",
}
_GETTERS = {
    "cpu_math_library_num_threads": 1,
    "glog_info_disabled": False,
    "new_ir_enabled": False,
    "onednn_enabled": True,
    "onnxruntime_enabled": False,
    "openvino_engine_enabled": False,
    "shape_range_info_collected": False,
    "specify_input_name": False,
    "tensorrt_dynamic_shape_enabled": False,
    "tensorrt_engine_enabled": False,
    "tuned_tensorrt_dynamic_shape": False,
    "use_feed_fetch_ops_enabled": False,
    "use_xpu": False,
}


class EngineOptions:
    """The methods of the tables above."""

    _hints: dict[str, Any]


def _hint(hint: _Hint) -> Callable[..., None]:
    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    parameters = {"self": _NEEDED} | hint.parameters
    signature = inspect.Signature([inspect.Parameter(name, kind, default=each) for name, each in parameters.items()])

    def method(*args: Any, **kwargs: Any) -> None:
        bound = signature.bind(*args, **kwargs)
        bound.apply_defaults()
        self, value, *_ = *bound.args, hint.value
        if hint.getter:
            self._hints[hint.getter] = value

    method.__signature__ = signature  # type: ignore[attr-defined]
    return method


def _refusal(name: str, feature: str) -> Callable[..., None]:
    def method(self: EngineOptions, *args: Any, **kwargs: Any) -> None:
        if [*args, *kwargs.values()] != [False]:  # Turning it off asks for nothing.
            raise Unimplemented(f"Config.{name}: paddlejax does not support {feature}")

    return method


def _getter(name: str, default: Any) -> Callable[..., Any]:
    return lambda self: self._hints.get(name, default)


def _define(name: str, method: Callable[..., Any], doc: str) -> None:
    method.__name__, method.__qualname__, method.__doc__ = name, f"Config.{name}", doc
    setattr(EngineOptions, name, method)


def _spellings(name: str) -> set[str]:
    return {name, name.replace("onednn", "mkldnn")}


def _define_all() -> None:
    for row, hint in _HINTS.items():
        for name in _spellings(row):
            _define(name, _hint(hint), "A tuning hint for Paddle's own engine. It does nothing here.")
    for feature, rows in _REFUSED.items():
        for name in set().union(*map(_spellings, rows.split())):
            _define(name, _refusal(name, feature), f"Raises Unimplemented: paddlejax does not support {feature}.")
    for row, default in _GETTERS.items():
        for name in _spellings(row):
            _define(name, _getter(row, default), f"What this option was set to; at first {default}.")


_define_all()
