"""Finding the op that first gives a NaN or an infinity, and counting ops by dtype."""

from __future__ import annotations

import contextlib
import enum
import functools
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np

from paddlejax._core.errors import PreconditionNotMet, Unimplemented
from paddlejax._eager import dispatch
from paddlejax._eager.tensor import Tensor
from paddlejax.tensor._operands import new_tensor

__all__ = [
    "DebugMode", "TensorCheckerConfig", "check_layer_numerics", "check_numerics", "collect_operator_stats",
    "disable_operator_stats_collection", "disable_tensor_checker", "enable_operator_stats_collection",
    "enable_tensor_checker",
]  # fmt: skip


class DebugMode(enum.Enum):
    """A check raises at a NaN or an infinity, prints those, prints what float16 cannot hold too, or prints all."""

    CHECK_NAN_INF_AND_ABORT, CHECK_NAN_INF, CHECK_ALL_FOR_OVERFLOW, CHECK_ALL = range(4)


def check_numerics(
    tensor: Tensor, op_type: str, var_name: str, debug_mode: DebugMode = DebugMode.CHECK_NAN_INF_AND_ABORT
) -> tuple[Tensor, Tensor]:
    """Returns the numbers of NaNs, infinities and zeros, and the largest, smallest and mean element."""
    x = np.real(tensor._value().numpy()).astype(float)
    counts = [int(np.sum(flags)) for flags in (np.isnan(x), np.isinf(x), x == 0)]
    with np.errstate(all="ignore"):
        figures = [x.max(), x.min(), x.mean()] if x.size else [0.0] * 3
    text = f"op {op_type}, {var_name}, {tensor.dtype}{list(x.shape)}: {counts[0]} NaN, {counts[1]} infinite"
    text += f", from {figures[1]} to {figures[0]} with a mean of {figures[2]}"
    if any(counts[:2]) and debug_mode is DebugMode.CHECK_NAN_INF_AND_ABORT:
        raise PreconditionNotMet(text)
    overflows = debug_mode is DebugMode.CHECK_ALL_FOR_OVERFLOW and np.abs(figures).max() > np.finfo("float16").max
    if any(counts[:2]) or overflows or debug_mode is DebugMode.CHECK_ALL:
        print(text)
    return new_tensor(counts), new_tensor(figures, "float32")


def check_layer_numerics(func: Callable[..., Any]) -> Callable[..., Any]:
    """A decorator for `forward`, which raises if its inputs or outputs hold a NaN or an infinity."""

    def checked(layer: Any, role: str, nest: Any) -> Any:
        for each in jax.tree.leaves(nest):
            if isinstance(each, Tensor):
                check_numerics(each, type(layer).__name__, role)
        return nest

    return functools.wraps(func)(
        lambda self, *args, **kwargs: checked(self, "an output", func(self, *checked(self, "an input", args), **kwargs))
    )


class TensorCheckerConfig:
    """Which ops `enable_tensor_checker` checks, and in which of its calls. `stack_height_limit` does nothing."""

    _calls = 0

    def __init__(
        self,
        enable: bool,
        debug_mode: DebugMode = DebugMode.CHECK_NAN_INF_AND_ABORT,
        output_dir: str | None = None,
        checked_op_list: Sequence[str] | None = None,
        skipped_op_list: Sequence[str] | None = None,
        debug_step: Sequence[int] | None = None,
        stack_height_limit: int = 1,
    ) -> None:
        if output_dir is not None:
            raise Unimplemented("TensorCheckerConfig with output_dir; findings are printed")
        self.enable, self.debug_mode, self.debug_step = enable, debug_mode, debug_step
        self.checked_op_list, self.skipped_op_list = checked_op_list, skipped_op_list or ()

    def _check(self, name: str, outputs: Sequence[Tensor]) -> None:
        if name in (self.checked_op_list or [name]) and name not in self.skipped_op_list:
            for number, output in enumerate(outputs):
                check_numerics(output, name, f"output {number}", self.debug_mode)


def enable_tensor_checker(checker_config: TensorCheckerConfig) -> None:
    """Check the results of each op from now on, gradients too. Every op then runs at once."""
    step, checker_config._calls = checker_config._calls, checker_config._calls + 1
    if checker_config.enable and (not checker_config.debug_step or step in range(*checker_config.debug_step)):
        dispatch.watchers["checker"] = checker_config._check


def disable_tensor_checker() -> None:
    """Stop checking."""
    dispatch.watchers.pop("checker", None)


_counts: Counter[tuple[str, str]] = Counter()


def enable_operator_stats_collection() -> None:
    """Count ops by the dtype of their first result."""
    _counts.clear()
    dispatch.watchers["counter"] = lambda name, outputs: _counts.update([(name, x._dtype.name) for x in outputs[:1]])


def disable_operator_stats_collection() -> None:
    """Stop counting, and print the counts."""
    dispatch.watchers.pop("counter", None)
    for (name, dtype), count in sorted(_counts.items()):
        print(f"{name:<40}{dtype:<12}{count}")


@contextlib.contextmanager
def collect_operator_stats() -> Iterator[None]:
    """Count the ops inside by dtype, and print the counts."""
    enable_operator_stats_collection()
    try:
        yield
    finally:
        disable_operator_stats_collection()
