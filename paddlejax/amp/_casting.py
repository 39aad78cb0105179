"""`auto_cast`: which ops run in half precision, and which in float32."""

from __future__ import annotations

import contextlib
import dataclasses
import os
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from paddlejax._core.errors import InvalidArgument
from paddlejax._eager.dispatch import watchers
from paddlejax._eager.dtypes import numpy_dtype
from paddlejax._eager.modes import casting, modes
from paddlejax._eager.tensor import Tensor
from paddlejax._engine.jax_compat import default_device
from paddlejax.ops import OPS
from paddlejax.tensor._operands import cast

_FLOAT32 = np.dtype("float32")
_CASTABLE = {numpy_dtype(name): name for name in ("float32", "float16", "bfloat16")}
_LEVELS = ("OD", "O1", "O2")

# Lists hold Paddle's names.
_WHITE = frozenset(
    {"conv2d", "einsum", "flash_attn", "linear_v2", "matmul", "matmul_v2", "max_pool2d_with_index", "mul"}
)
_SLOW_IN_HALF = "lookup_table lookup_table_v2 scatter linear_interp_v2 bilinear_interp_v2 trilinear_interp_v2"
_SLOW_IN_HALF += " bicubic_interp_v2 nearest_interp_v2"
_UNSAFE_IN_HALF = """acos asin atanh cosh sinh tan erfinv exp expm1 log log2 log10 pow square reciprocal rsqrt softplus
    tanh_shrink softmax log_softmax cumprod cumsum mean reduce_mean reduce_prod reduce_sum dist pnorm frobenius_norm
    renorm group_norm layer_norm cross_entropy cross_entropy2 softmax_with_cross_entropy nll_loss log_loss huber_loss
    sigmoid_cross_entropy_with_logits"""
_BLACK = {
    level: frozenset(names.split())
    for level, names in zip(_LEVELS, ("", f"{_SLOW_IN_HALF} {_UNSAFE_IN_HALF}", _SLOW_IN_HALF))
}

# The kernels behind a name, where taking off `elementwise_`, `reduce_` or `_v2` does not give them.
_KERNELS = {
    "matmul": "matmul linear_v2 _attention _attention_weights",
    "linear": "linear_v2",
    "flash_attn": "_attention _attention_weights",
    "mul": "matmul_with_flatten",
    "lookup_table": "embedding",
    "pnorm": "p_norm",
    "softmax_with_cross_entropy": "cross_entropy_with_softmax _cross_entropy _soft_cross_entropy",
    "elementwise_sub": "subtract",
    "elementwise_mul": "multiply",
    "elementwise_div": "divide",
    "elementwise_max": "maximum",
    "elementwise_min": "minimum",
    "elementwise_pow": "elementwise_pow",
    "sync_batch_norm": "batch_norm",
}
# How many operands are cast. Statistics, scales and masks keep their own precision.
_LEADING = dict.fromkeys(["batch_norm", "layer_norm", "group_norm", "instance_norm", "_rms_norm"], 1)
_LEADING |= {"_attention": 3, "_attention_weights": 2, "_linear_in": 0}
_FAMILIES = "activation convolution dense elementwise linalg losses normalization pooling recurrent reduction special"
_COMPUTING = {name for name, op in OPS.items() if op.function.__module__.rpartition(".")[2] in _FAMILIES.split()}
_COMPUTING -= {"cast", "assign", "assign_out", "share_data"}


def _kernels(names: Iterable[str]) -> frozenset[str]:
    spelt = (_KERNELS.get(name := each.removesuffix("_v2"), name) for each in names)
    plain = (kernel for each in spelt for kernel in each.split())
    return frozenset(
        each if each in OPS else each.removeprefix("elementwise_").removeprefix("reduce_") for each in plain
    )


@dataclasses.dataclass(frozen=True)
class _Policy:
    """What `dispatch.call` hands an op's operands to."""

    half: np.dtype
    white: frozenset[str]
    black: frozenset[str]
    others: np.dtype | None  # None lets the widest operand decide.

    def __call__(self, name: str, operands: Sequence[Any]) -> tuple[Any, ...]:
        count = _LEADING.get(name, len(operands))
        dtype = self.half if name in self.white else _FLOAT32 if name in self.black else None
        if dtype is None and (name not in _COMPUTING or (dtype := self.others) is None):
            found = {x._dtype for each in operands[:count] for x in _tensors(each)} & _CASTABLE.keys()
            if len(found) < 2:
                return tuple(operands)
            dtype = _FLOAT32
        return (*[_converted(each, dtype) for each in operands[:count]], *operands[count:])

    def inside(self, name: str, *operands: object) -> str | None:
        """The dtype, if the op's kernel may do the casts itself. A graph and the debugging tools must see them."""
        is_castable = all([x is None or (isinstance(x, Tensor) and x._dtype in _CASTABLE) for x in operands])
        is_seen = watchers or modes.builder is not None
        return _CASTABLE[self.half] if name in self.white and is_castable and not is_seen else None


def _tensors(operand: Any) -> list[Tensor]:
    return [x for x in (operand if isinstance(operand, (list, tuple)) else [operand]) if isinstance(x, Tensor)]


def _converted(operand: Any, dtype: np.dtype) -> Any:
    if isinstance(operand, (list, tuple)):
        return [_converted(each, dtype) for each in operand]
    return cast(operand, dtype) if isinstance(operand, Tensor) and operand._dtype in _CASTABLE else operand


def is_available() -> bool:
    return default_device().platform != "cpu" or os.environ.get("PADDLEJAX_CPU_AMP", "") not in ("", "0")


def half_dtype(dtype: Any) -> np.dtype:
    if (name := str(dtype).lower().removeprefix("paddle.")) not in ("float16", "bfloat16"):
        raise InvalidArgument(f"dtype must be 'float16' or 'bfloat16', got {dtype!r}")
    return numpy_dtype(name)


@contextlib.contextmanager
def auto_cast(
    enable: bool = True,
    custom_white_list: Iterable[str] | None = None,
    custom_black_list: Iterable[str] | None = None,
    level: str = "O1",
    dtype: Any = "float16",
    use_promote: bool = True,
) -> Iterator[None]:
    """Inside, ops of the white list run in `dtype`, and those of the black list in float32. Lists name Paddle's ops.

    Any other op follows its widest operand or, without `use_promote`, runs in `dtype`. At level OD it runs in float32.
    On a CPU it has no effect, unless `PADDLEJAX_CPU_AMP=1`.

    >>> with paddle.amp.auto_cast(dtype="bfloat16"):
    ...     loss = nn.Linear(3, 4)(paddle.ones([5, 3])).mean()
    >>> loss.backward()
    """
    if (level := level.upper()) not in ("O0", *_LEVELS):
        raise InvalidArgument(f"level must be O0, OD, O1 or O2, got {level!r}")
    half = half_dtype(dtype) if enable else _FLOAT32
    if both := set(custom_white_list or ()) & set(custom_black_list or ()):
        raise InvalidArgument(f"{sorted(both)} are in both the custom white list and the custom black list")
    policy = None
    if enable and level != "O0" and is_available():
        white, black = _kernels(custom_white_list or ()), _kernels(custom_black_list or ())
        others = _FLOAT32 if level == "OD" else None if use_promote else half
        policy = _Policy(half, white | _kernels(_WHITE) - black, black | _kernels(_BLACK[level]) - white, others)
    with casting(policy):
        yield


def autocast(device_type: str | None, dtype: Any = "float16", enabled: bool = True, cache_enabled: bool = True) -> Any:
    """`auto_cast` with PyTorch's arguments. It acts on the current device, and `cache_enabled` does nothing."""
    return auto_cast(enabled and (device_type != "cpu" or default_device().platform == "cpu"), dtype=dtype)


def white_list() -> dict[str, dict[str, set[str]]]:
    """The ops that run in half precision, by dtype and then by level."""
    return {dtype: {level: set(_WHITE) for level in _LEVELS} for dtype in ("float16", "bfloat16")}


def black_list() -> dict[str, dict[str, set[str]]]:
    """The ops that run in float32, by dtype and then by level."""
    return {dtype: {level: set(_BLACK[level]) for level in _LEVELS} for dtype in ("float16", "bfloat16")}


def is_autocast_enabled(device_type: Any = None) -> bool:
    """Whether ops are being cast. There is one setting for every `device_type`."""
    return modes.casts is not None


def get_autocast_dtype(device_type: Any = None) -> str:
    """The half-precision dtype in force. There is one setting for every `device_type`."""
    return "float16" if modes.casts is None else modes.casts.half.name


def is_float16_supported(device: Any = None) -> bool:
    """Whether `auto_cast` has an effect on that device, by default the current one."""
    return is_available() and (default_device().platform == "cpu" or "cpu" not in str(device))


def is_bfloat16_supported(device: Any = None) -> bool:
    """True: every device of JAX's has bfloat16."""
    return True
