"""Pooling."""

from __future__ import annotations

import math
from typing import Any

from paddlejax._core.errors import InvalidArgument
from paddlejax._eager.dispatch import call
from paddlejax._eager.tensor import Tensor
from paddlejax.nn.functional._arguments import check_format, integers, padding_of, per_axis
from paddlejax.tensor._exports import named
from paddlejax.tensor.random import rand

__all__ = [
    "adaptive_avg_pool1d", "adaptive_avg_pool2d", "adaptive_avg_pool3d", "adaptive_max_pool1d", "adaptive_max_pool2d",
    "adaptive_max_pool3d", "avg_pool1d", "avg_pool2d", "avg_pool3d", "fractional_max_pool2d", "fractional_max_pool3d",
    "lp_pool1d", "lp_pool2d", "max_pool1d", "max_pool2d", "max_pool3d", "max_unpool1d", "max_unpool2d",
    "max_unpool3d",
]  # fmt: skip


def _window(
    rank: int, kernel_size: Any, stride: Any, padding: Any, ceil_mode: bool, data_format: str
) -> dict[str, Any]:
    window = per_axis(kernel_size, rank, "kernel_size")
    paddings, algorithm = padding_of(padding, rank, check_format(data_format, rank))
    if ceil_mode and algorithm == "VALID":
        raise InvalidArgument("VALID padding cannot be combined with ceil_mode")
    strides = window if stride is None else per_axis(stride, rank, "stride")
    return {
        "kernel_size": window,
        "strides": strides,
        "paddings": paddings,
        "ceil_mode": ceil_mode,
        "data_format": data_format,
        "padding_algorithm": algorithm,
    }


def _average(x: Tensor, window: dict[str, Any], exclusive: bool, divisor: float | None = None) -> Tensor:
    y = call("pool2d", x, **window, exclusive=exclusive, pooling_type="avg")
    if divisor is not None and divisor <= 0:
        raise AssertionError(f"divisor_override must be positive, got {divisor}")
    return y if divisor is None else y * (math.prod(window["kernel_size"]) / divisor)


def _largest(x: Tensor, window: dict[str, Any], return_mask: bool) -> Any:
    if not return_mask:
        return call("pool2d", x, **window, pooling_type="max")
    if window.pop("data_format")[-1] == "C":
        raise InvalidArgument("return_mask needs the channels first")
    rank, paddings = len(window["strides"]), window.pop("paddings")
    if len(paddings) > rank and paddings[::2] == paddings[1::2]:
        paddings = paddings[::2]
    if window.pop("padding_algorithm") == "SAME" or len(paddings) > rank:
        raise InvalidArgument("return_mask needs a padding in numbers, equal on both sides")
    return call("max_pool2d_with_index", x, **window, paddings=paddings)


def _bins(x: Tensor, rank: int, output_size: Any, channels_last: bool = False) -> list[int]:
    """None in `output_size` keeps that axis's size."""
    if isinstance(output_size, (list, tuple)) and len(output_size) == rank == x.ndim - 2:
        output_size = [size if n is None else n for n, size in zip(output_size, x._shape[2 - channels_last :])]
    return per_axis(output_size, rank, "output_size", least=0)


def _adaptive_average(x: Tensor, rank: int, output_size: Any, data_format: str) -> Tensor:
    bins = _bins(x, rank, output_size, check_format(data_format, rank))
    return call("pool2d", x, kernel_size=bins, data_format=data_format, pooling_type="avg", adaptive=True)


def _adaptive_largest(x: Tensor, rank: int, output_size: Any, return_mask: bool) -> Any:
    both = call("max_pool2d_with_index", x, kernel_size=_bins(x, rank, output_size), adaptive=True)
    return both if return_mask else both[0]


def _norm(x: Tensor, norm_type: float, window: dict[str, Any]) -> Tensor:
    if norm_type == 0:
        raise InvalidArgument("norm_type cannot be 0")
    if x.ndim != len(window["strides"]) + 2:
        raise InvalidArgument(f"expected {len(window['strides']) + 2} dimensions, got shape {list(x._shape)}")
    if x.ndim == 4:
        return call("lp_pool2d", x, **window, norm_type=float(norm_type))
    axis, edges = 1 if window["data_format"] == "NLC" else 2, window["paddings"]
    row = {key: [1, *window[key]] for key in ("kernel_size", "strides")}
    row |= {"paddings": [0] * len(edges) + edges, "data_format": window["data_format"].replace("L", "HW")}
    return _norm(x.unsqueeze(axis), norm_type, window | row).squeeze(axis)


def _fractional(rank: int) -> Any:
    def pool(
        x: Tensor,
        output_size: Any,
        kernel_size: Any = None,
        random_u: float | None = None,
        return_mask: bool = False,
        name: str | None = None,
    ) -> Any:
        if x.ndim != rank + 2 or not (random_u is None or 0 < random_u < 1):
            raise InvalidArgument(f"expected {rank + 2} dimensions and random_u in (0, 1), got {x.shape}, {random_u}")
        both = call(
            pool.__name__,
            x,
            output_size=_bins(x, rank, output_size),
            kernel_size=per_axis(kernel_size or 0, rank, "kernel_size", 0),
            random_u=random_u or float(rand([])),
        )
        return both if return_mask else both[0]

    doc = "Maxima of unevenly spaced windows, which `random_u` or a draw places. Without a `kernel_size` none overlap."
    return named(pool, f"fractional_max_pool{rank}d", doc)


fractional_max_pool2d, fractional_max_pool3d = _fractional(2), _fractional(3)


def _unpool(x: Tensor, indices: Tensor, rank: int, window: dict[str, Any], output_size: Any) -> Tensor:
    if x.ndim != rank + 2 or window["data_format"][-1] == "C":
        raise InvalidArgument(f"expected {rank + 2} dimensions with the channels first, got shape {list(x._shape)}")
    geometry = zip(x._shape[2:], window["kernel_size"], window["strides"], window["paddings"])
    size = [(n - 1) * stride + k - 2 * padding for n, k, stride, padding in geometry]
    if output_size is not None:
        wanted = integers(output_size)
        size = per_axis(wanted[2:] if len(wanted) == x.ndim else wanted, rank, "output_size")
    ksize, strides, paddings = window["kernel_size"], window["strides"], window["paddings"][:rank]
    if rank == 3:
        return call("unpool3d", x, indices, ksize=ksize, strides=strides, paddings=paddings, output_size=size)
    if rank == 2:
        return call("unpool", x, indices, ksize=ksize, strides=strides, padding=paddings, output_size=size)
    row = {"kernel_size": [1, *ksize], "strides": [1, *strides], "paddings": [0, *paddings], "data_format": "NCHW"}
    return _unpool(x.unsqueeze(2), indices.unsqueeze(2), 2, row, [1, *size]).squeeze(2)


def avg_pool1d(
    x: Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    exclusive: bool = True,
    ceil_mode: bool = False,
    name: str | None = None,
) -> Tensor:
    """The mean of each window of signals. If `exclusive`, padding does not count.

    Signals are [batch, channels, length]. The sizes and options are as in `avg_pool2d`.
    """
    return _average(x, _window(1, kernel_size, stride, padding, ceil_mode, "NCL"), exclusive)


def max_pool1d(
    x: Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    return_mask: bool = False,
    ceil_mode: bool = False,
    name: str | None = None,
) -> Any:
    """The maximum of each window of signals and, with `return_mask`, its flat place in the input.

    Signals are [batch, channels, length]. The sizes and options are as in `max_pool2d`.
    """
    return _largest(x, _window(1, kernel_size, stride, padding, ceil_mode, "NCL"), return_mask)


def adaptive_avg_pool1d(x: Tensor, output_size: Any, name: str | None = None) -> Tensor:
    """`avg_pool1d` with the windows that give `output_size`."""
    return _adaptive_average(x, 1, output_size, "NCL")


def adaptive_max_pool1d(x: Tensor, output_size: Any, return_mask: bool = False, name: str | None = None) -> Any:
    """`max_pool1d` with the windows that give `output_size`."""
    return _adaptive_largest(x, 1, output_size, return_mask)


def max_unpool1d(
    x: Tensor,
    indices: Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    data_format: str = "NCL",
    output_size: Any = None,
    name: str | None = None,
) -> Tensor:
    """Zeros, with the results of `max_pool1d` put back at their places."""
    return _unpool(x, indices, 1, _window(1, kernel_size, stride, padding, False, data_format), output_size)


def lp_pool1d(
    x: Tensor,
    norm_type: float,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    ceil_mode: bool = False,
    data_format: str = "NCL",
    name: str | None = None,
) -> Tensor:
    """`sum(x ** norm_type) ** (1 / norm_type)` over each window of signals."""
    return _norm(x, norm_type, _window(1, kernel_size, stride, padding, ceil_mode, data_format))


def avg_pool2d(
    x: Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    ceil_mode: bool = False,
    exclusive: bool = True,
    divisor_override: float | None = None,
    data_format: str = "NCHW",
    name: str | None = None,
) -> Tensor:
    """The mean of each window of images. If `exclusive`, padding does not count.

    Images are [batch, channels, height, width], and `stride` is `kernel_size` by default. A size n becomes
    `(n + 2 * padding - kernel_size) / stride + 1`, rounded down or, with `ceil_mode`, up.

    >>> F.avg_pool2d(paddle.arange(8.0).reshape([1, 1, 2, 4]), 2).tolist()
    [[[[2.5, 4.5]]]]
    """
    return _average(x, _window(2, kernel_size, stride, padding, ceil_mode, data_format), exclusive, divisor_override)


def max_pool2d(
    x: Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    return_mask: bool = False,
    ceil_mode: bool = False,
    data_format: str = "NCHW",
    name: str | None = None,
) -> Any:
    """The maximum of each window of images and, with `return_mask`, its flat place in the input.

    Images are [batch, channels, height, width], and `stride` is `kernel_size` by default. A size n becomes
    `(n + 2 * padding - kernel_size) / stride + 1`, rounded down or, with `ceil_mode`, up.

    >>> F.max_pool2d(paddle.arange(8.0).reshape([1, 1, 2, 4]), 2).tolist()
    [[[[5.0, 7.0]]]]
    """
    return _largest(x, _window(2, kernel_size, stride, padding, ceil_mode, data_format), return_mask)


def adaptive_avg_pool2d(x: Tensor, output_size: Any, data_format: str = "NCHW", name: str | None = None) -> Tensor:
    """`avg_pool2d` with the windows that give `output_size`: a number, or (height, width), where None keeps a size.

    >>> F.adaptive_avg_pool2d(paddle.ones([2, 3, 7, 5]), [1, None]).shape
    paddle.Size([2, 3, 1, 5])
    """
    return _adaptive_average(x, 2, output_size, data_format)


def adaptive_max_pool2d(x: Tensor, output_size: Any, return_mask: bool = False, name: str | None = None) -> Any:
    """`max_pool2d` with the windows that give `output_size`: a number, or (height, width), where None keeps a size."""
    return _adaptive_largest(x, 2, output_size, return_mask)


def max_unpool2d(
    x: Tensor,
    indices: Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    data_format: str = "NCHW",
    output_size: Any = None,
    name: str | None = None,
) -> Tensor:
    """Zeros, with the results of `max_pool2d` put back at their places.

    `indices` is what `return_mask` gave. A size n becomes `(n - 1) * stride + kernel_size - 2 * padding`, or
    `output_size`.
    """
    return _unpool(x, indices, 2, _window(2, kernel_size, stride, padding, False, data_format), output_size)


def lp_pool2d(
    x: Tensor,
    norm_type: float,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    ceil_mode: bool = False,
    data_format: str = "NCHW",
    name: str | None = None,
) -> Tensor:
    """`sum(x ** norm_type) ** (1 / norm_type)` over each window of images."""
    return _norm(x, norm_type, _window(2, kernel_size, stride, padding, ceil_mode, data_format))


def avg_pool3d(
    x: Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    ceil_mode: bool = False,
    exclusive: bool = True,
    divisor_override: float | None = None,
    data_format: str = "NCDHW",
    name: str | None = None,
) -> Tensor:
    """The mean of each window of volumes. If `exclusive`, padding does not count.

    Volumes are [batch, channels, depth, height, width]. The sizes and options are as in `avg_pool2d`.
    """
    return _average(x, _window(3, kernel_size, stride, padding, ceil_mode, data_format), exclusive, divisor_override)


def max_pool3d(
    x: Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    return_mask: bool = False,
    ceil_mode: bool = False,
    data_format: str = "NCDHW",
    name: str | None = None,
) -> Any:
    """The maximum of each window of volumes and, with `return_mask`, its flat place in the input.

    Volumes are [batch, channels, depth, height, width]. The sizes and options are as in `max_pool2d`.
    """
    return _largest(x, _window(3, kernel_size, stride, padding, ceil_mode, data_format), return_mask)


def adaptive_avg_pool3d(x: Tensor, output_size: Any, data_format: str = "NCDHW", name: str | None = None) -> Tensor:
    """`avg_pool3d` with the windows that give `output_size`."""
    return _adaptive_average(x, 3, output_size, data_format)


def adaptive_max_pool3d(x: Tensor, output_size: Any, return_mask: bool = False, name: str | None = None) -> Any:
    """`max_pool3d` with the windows that give `output_size`."""
    return _adaptive_largest(x, 3, output_size, return_mask)


def max_unpool3d(
    x: Tensor,
    indices: Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    data_format: str = "NCDHW",
    output_size: Any = None,
    name: str | None = None,
) -> Tensor:
    """Zeros, with the results of `max_pool3d` put back at their places."""
    return _unpool(x, indices, 3, _window(3, kernel_size, stride, padding, False, data_format), output_size)
