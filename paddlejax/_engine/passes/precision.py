"""Which convolutions and matrix products leave float32, and for what."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np

from paddlejax._core.dtypes import BY_NAME
from paddlejax._core.errors import InvalidArgument
from paddlejax._core.graph import Node, Value

NAMES = ("float32", "float16", "bfloat16", "int8")
# With the other names by which a user may know each.
_PRODUCTS = {
    "_conv_channels_last": ("conv2d", "depthwise_conv2d"),
    "linear_v2": ("fc", "linear"),
    "matmul": ("matmul_v2",),
    "matmul_with_flatten": ("mul", "fc"),
    **dict.fromkeys(("bmm", "conv2d", "conv2d_transpose", "conv3d", "conv3d_transpose", "depthwise_conv2d"), ()),
}


def products(only: Collection[str] = (), excluded: Collection[str] = ()) -> tuple[str, ...]:
    """The ops that these lists of Paddle's names leave. An empty `only` leaves all."""
    names = {op: {op, *others} for op, others in _PRODUCTS.items()}
    return tuple(op for op in names if names[op].isdisjoint(excluded) and not (only and names[op].isdisjoint(only)))


class Precision(NamedTuple):
    half: np.dtype | None = None
    half_ops: tuple[str, ...] = products()
    integer_ops: tuple[str, ...] | None = None  # None leaves the choice to the device.

    @classmethod
    def named(cls, name: str | None) -> Precision:
        if name is None:
            return cls()
        if name not in NAMES:
            raise InvalidArgument(f"precision must be one of {list(NAMES)}, got {name!r}")
        if name in ("float32", "int8"):
            return cls(integer_ops=products() if name == "int8" else ())
        return cls(BY_NAME[name])

    def __str__(self) -> str:
        return " and ".join(["int8"] * bool(self.integer_ops) + ([self.half.name] if self.half else []))


AS_SAVED = Precision()


class Product(NamedTuple):
    """A node in the terms of `_narrow_conv` or `_narrow_matmul`."""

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
