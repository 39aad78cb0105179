"""Private ops that only passes create."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from paddlejax._core.graph import Node, Value
from paddlejax.ops.convolution import convolve
from paddlejax.ops.declaration import Array, DType, Ints, Namespace
from paddlejax.ops.quantization import to_levels
from paddlejax.ops.registry import kernel


def _check_conv(input: Array, filter: Array, *, groups: int, **_: object) -> None:
    if input.shape[-1] != filter.shape[2] * groups:
        raise ValueError(f"the filter expects {filter.shape[2] * groups} channels, got {input.shape[-1]}")


@kernel(check=_check_conv)
def _conv_channels_last(
    input: Array, filter: Array, *, strides: Ints, paddings: Ints, padding_algorithm: str, dilations: Ints, groups: int
) -> Array:
    """NHWC input, and the filter as [height, width, in, out]."""
    return convolve(input, filter, (3, 2, 0, 1), strides, paddings, padding_algorithm, dilations, groups, "NHWC")


@kernel
def _to_channels_last(x: Array, *, broadcast: bool, xp: Namespace = jnp) -> Array:
    """With `broadcast`, `x` may lack leading axes."""
    if x.ndim > 4 or (x.ndim < 4 and not broadcast):
        raise ValueError(f"the input must have 4 dimensions, got shape {list(x.shape)}")
    if not x.ndim:  # It stays so, since it promotes differently.
        return x
    return x.reshape((1,) * (4 - x.ndim) + x.shape).transpose(0, 2, 3, 1)


@kernel(elementwise=True)
def _levels(x: Array, *, scale: float, qmax: int, round_type: int, xp: Namespace = jnp) -> Array:
    return to_levels(x, xp.asarray(scale, x.dtype), qmax, round_type, xp)


@kernel(check=lambda x, y, groups, **_: _check_conv(x, y, groups=groups))
def _narrow_conv(
    x: Array,
    y: Array,
    *,
    dtype: DType,
    strides: Ints,
    paddings: Ints,
    padding_algorithm: str,
    dilations: Ints,
    groups: int,
) -> Array:
    """`_conv_channels_last` of operands in `dtype`. The sums are made in 32 bits, and come as float32."""
    geometry = strides, paddings, padding_algorithm, dilations, groups
    return convolve(x.astype(dtype), y.astype(dtype), (3, 2, 0, 1), *geometry, "NHWC", _sums(dtype)).astype(jnp.float32)


@kernel
def _narrow_matmul(x: Array, y: Array, *, dtype: DType, transpose_y: bool, x_num_col_dims: int) -> Array:
    """Likewise. With `x_num_col_dims`, the axes of `x` from that one on are merged first."""
    x = x.reshape(*x.shape[:x_num_col_dims], math.prod(x.shape[x_num_col_dims:])) if x_num_col_dims else x
    y = y.mT if transpose_y and y.ndim > 1 else y
    if not x.ndim or not y.ndim or x.shape[-1] != y.shape[max(y.ndim - 2, 0)]:
        raise ValueError(f"shapes {list(x.shape)} and {list(y.shape)} cannot be multiplied")
    return jnp.matmul(x.astype(dtype), y.astype(dtype), preferred_element_type=_sums(dtype)).astype(jnp.float32)


def _sums(dtype: np.dtype) -> type:
    return jnp.int32 if dtype.kind == "i" else jnp.float32


class Product(NamedTuple):
    """A node in the terms of one of the two ops above."""

    op: str
    x: Value
    y: Value
    weight: np.ndarray | None  # `y` if that is constant, with its output channels last.
    attributes: dict[str, object]
    bias: Value | None = None

    @classmethod
    def of(cls, node: Node, constants: Mapping[Value, np.ndarray]) -> Product | None:
        """None unless it is a product of float32."""
        args, product = dict(node.args), None
        if node.op == "_conv_channels_last":
            product = cls("_narrow_conv", args.pop("input"), y := args.pop("filter"), constants[y], args)
        elif node.op in ("matmul", "matmul_with_flatten", "linear_v2") and not args.get("transpose_x"):
            x, y = (args["input"], args["weight"]) if node.op == "linear_v2" else (args["x"], args["y"])
            is_transposed, weight = bool(args.get("transpose_y") or args.get("transpose_weight")), constants.get(y)
            attributes = {
                "transpose_y": is_transposed and weight is None,
                "x_num_col_dims": args.get("x_num_col_dims", 0),
            }
            if weight.ndim == 2 if weight is not None else node.op != "matmul_with_flatten":
                weight = weight.T if is_transposed and weight is not None else weight
                product = cls("_narrow_matmul", x, y, weight, attributes, args.get("bias"))
        known = product and constants.get(product.y, node.outputs[0].type)
        return product if known is not None and known.dtype == np.float32 else None

    def nodes(self, original: Node, dtype: np.dtype, step: Value | None = None) -> list[Node]:
        """What takes the place of the node. The sums are multiplied by `step`."""
        steps = [(self.op, {"x": self.x, "y": self.y, "dtype": dtype, **self.attributes})]
        results = [Value()]
        for op, operand in (("multiply", step), ("add", self.bias)):
            if operand:
                steps.append((op, {"x": results[-1], "y": operand}))
                results.append(Value())
        results[-1] = original.outputs[0]
        return [Node(op, args, (result,), origin=original.origin) for (op, args), result in zip(steps, results)]
