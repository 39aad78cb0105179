"""Ops without weights as public calls. What has no spelling here is a call of the op itself."""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable

import numpy as np

from paddlejax._core.errors import Unimplemented
from paddlejax._core.graph import Node, Value, values_in
from paddlejax.interop._recover.context import Context, Size
from paddlejax.interop._recover.steps import Step, literal, plain
from paddlejax.ops import OPS

_PLAIN_ACTIVATIONS = "relu relu6 sigmoid silu swish hardswish softsign"
ACTIVATIONS = {
    **{op: f"F.{op}({{x}})" for op in _PLAIN_ACTIVATIONS.split()},
    "tanh": "paddle.tanh({x})",
    "gelu": "F.gelu({x}, approximate={approximate?})",
    "leaky_relu": "F.leaky_relu({x}, {negative_slope})",
    "elu": "F.elu({x}, alpha={alpha?})",
    "selu": "F.selu({x})",
    "mish": "F.mish({x})",
    "hardsigmoid": "F.hardsigmoid({x}, slope={slope}, offset={offset?})",
    "hardtanh": "F.hardtanh({x}, {t_min}, {t_max})",
    "softplus": "F.softplus({x}, beta={beta?}, threshold={threshold?})",
}
_UNARY = """abs exp log log2 log10 log1p expm1 sqrt rsqrt square sin cos tan atan erf floor ceil round sign reciprocal
    logical_not isnan isinf isfinite"""
_BINARY = "maximum minimum logical_and logical_or logical_xor bmm kron"
_REDUCED = "({x}, axis={axis?}, keepdim={keepdim?})"
# A keyword marked `?` is left out at the op's default. An attribute that a row omits must be at its default.
_ROWS = {
    **ACTIVATIONS,
    **{op: f"paddle.{op}({{x}})" for op in _UNARY.split()},
    **{op: f"paddle.{op}({{x}}, {{y}})" for op in _BINARY.split()},
    **{op: f"paddle.{op}{_REDUCED}" for op in ("sum", "mean", "max", "min", "any", "all")},
    **{
        op: f"paddle.{op}({{x}}, axis={{axis}}, keepdim={{keepdims?}}, dtype={{dtype?}})" for op in ("argmax", "argmin")
    },
    **{op: f"paddle.{op}({{x}}, axis={{axis}})" for op in ("concat", "stack", "flip", "cumsum")},
    **{op: f"F.{op}({{x}}, axis={{axis}})" for op in ("softmax", "log_softmax")},
    **{op: f"paddle.{op}({{x}}, diagonal={{diagonal?}})" for op in ("tril", "triu")},
    "matmul": "paddle.matmul({x}, {y}, transpose_x={transpose_x?}, transpose_y={transpose_y?})",
    "pow": "{x} ** ({y})",
    "clip": "paddle.clip({x}, {min}, {max})",
    "cast": "{x}.astype({dtype})",
    "share_data": "{x}.detach()",
    "reshape": "{x}.reshape({shape})",
    "transpose": "{x}.transpose({perm})",
    "flatten": "{x}.flatten({start_axis}, {stop_axis})",
    "squeeze": "paddle.squeeze({x}, axis={axis?})",
    "unsqueeze": "{x}.unsqueeze({axis})",
    "expand": "{x}.expand({shape})",
    "tile": "paddle.tile({x}, {repeat_times})",
    "roll": "paddle.roll({x}, {shifts}, axis={axis?})",
    "split": "paddle.split({x}, {sections}, axis={axis})",
    "split_with_num": "paddle.split({x}, {num}, axis={axis})",
    "unbind": "paddle.unbind({input}, axis={axis})",
    "where": "paddle.where({condition}, {x}, {y})",
    "gather": "paddle.gather({x}, {index}, axis={axis})",
    "gather_nd": "paddle.gather_nd({x}, {index})",
    "index_select": "paddle.index_select({x}, {index}, axis={axis})",
    "masked_select": "paddle.masked_select({x}, {mask})",
    "topk": "paddle.topk({x}, {k}, axis={axis?}, largest={largest?})",
    "one_hot": "F.one_hot({x}, {num_classes})",
    "add_n": "paddle.add_n({inputs})",
    "full": "paddle.full({shape}, {value}, dtype={dtype})",
    "full_with_tensor": "paddle.full({shape}, {value}, dtype={dtype})",
    "full_like": "paddle.full_like({x}, {value}, dtype={dtype?})",
    "arange": "paddle.arange({start}, {end}, {step}, dtype={dtype})",
    "eye": "paddle.eye({num_rows}, {num_columns}, dtype={dtype})",
    "pixel_shuffle": "F.pixel_shuffle({x}, {upscale_factor}, data_format={data_format?})",
    "pad3d": "F.pad({x}, {paddings}, mode={mode?}, value={pad_value?}, data_format={data_format})",
    "affine_grid": "F.affine_grid({input}, {output_shape}, align_corners={align_corners?})",
    "grid_sample": "F.grid_sample({x}, {grid}, {mode}, {padding_mode}, align_corners={align_corners?})",
    "uniform": "paddle.uniform({shape}, {dtype}, {min}, {max})",
    "gaussian": "paddle.randn({shape}, {dtype}) * {std} + {mean}",
}
_OPERATORS = {
    "add": "+", "subtract": "-", "multiply": "*", "divide": "/", "floor_divide": "//", "remainder": "%", "equal": "==",
    "not_equal": "!=", "less_than": "<", "less_equal": "<=", "greater_than": ">", "greater_equal": ">=",
}  # fmt: skip
# The attributes in which the instances of one class may differ, with their names there. Axes are not among them.
_SETTINGS = {
    "shape": "size", "sections": "size", "repeat_times": "repeats", "shifts": "shift", "paddings": "padding",
    "kernel_size": "pool_size", "strides": "stride", "k": "k", "slope": "slope", "negative_slope": "slope",
    "upscale_factor": "factor",
}  # fmt: skip
_NUMBER_OPERANDS = {"arange": ("start", "end", "step"), "full_with_tensor": ("value",)}
_LISTS = {"IntArray", "Ints", "Longs", "Floats", "Shape", "Scalars"}
_TO_THE_END = 10**7  # Paddle 1 writes this for an open end, and later releases a larger number.


class _Writer:
    """Gives the code for a node's arguments by name, as `str.format_map` asks for them."""

    def __init__(self, node: Node, context: Context) -> None:
        self.node, self.context, self.op = node, context, OPS[node.op]
        self.args = {name: node.args.get(name, each.default) for name, each in self.op.parameters.items()}
        self.step = Step(node.op, target=node.outputs[0] if len(self.op.outputs) == 1 else node.outputs)
        types = [context.type_of(value) for value in node.inputs + node.results]
        self.is_single = not any(kind and kind.dtype == np.float64 for kind in types)

    def __getitem__(self, name: str) -> str:
        arg, kind = self.args[name], self.op.parameters[name].kind
        if name in _NUMBER_OPERANDS.get(self.node.op, ()):
            kind = "Scalar"
        elif self.op.parameters[name] in self.op.operands:
            return self.context.operand(self.step, arg)
        if (elements := self.context.elements(arg)) is None:  # Dynamic mode reads such a tensor.
            if isinstance(arg, Value):
                return self.context.operand(self.step, arg)
            codes = [self.context.operand(self.step, x) if values_in([x]) else self.number(x) for x in arg]
            return f"[{', '.join(codes)}]"
        if arg is not None and (kind in _LISTS or len(elements) != 1):
            return self.context.numbers(self.step, elements, _SETTINGS.get(name, ""), self.is_single)
        if name == "value" and isinstance(fill := elements[0], float) and fill.is_integer():
            elements[0] = int(fill) if self.dtype_kind(self.node.results[0]) in "iu" else fill
        return self.number(elements[0], _SETTINGS.get(name, ""))

    def number(self, element: object, hint: str = "") -> str:
        return self.context.number(self.step, element, hint, self.is_single)

    def is_default(self, name: str) -> bool:
        return not values_in([self.args[name]]) and plain(self.args[name]) == plain(self.op.parameters[name].default)

    def dtype_kind(self, value: Value) -> str:
        kind = self.context.type_of(value) or self.context.type_of(self.node.results[0])
        return kind.dtype.kind.replace("V", "f") if kind else "?"

    def per_axis(self, name: str, hint: str) -> str:
        sizes = self.context.elements(self.args[name]) or []
        return self.number(sizes[0], hint) if len(set(sizes)) == 1 else self[name]

    def filled(self, row: str) -> str:
        row = re.sub(r"(, \w+=)\{(\w+)\?\}", lambda m: "" if self.is_default(m[2]) else f"{m[1]}{{{m[2]}}}", row)
        return row.format_map(self)


def _row(w: _Writer) -> str | None:
    row, result = _ROWS[w.node.op], w.context.type_of(w.node.results[0])
    ignored = {"sorted", *re.findall(r"\{(\w+)", row)}
    if w.node.op in ("sum", "argmax", "argmin"):
        given = w.context.type_of(w.args["x"])
        usual = given.dtype.name if given and w.dtype_kind(w.args["x"]) == "f" and w.node.op == "sum" else "int64"
        w.args["dtype"] = None if plain(w.args["dtype"]) == usual else w.args["dtype"]
    if w.node.op == "arange" and w.args["dtype"] is None and result:
        w.args["dtype"] = result.dtype
    if w.node.op == "matmul" and w.is_default("transpose_x") and w.is_default("transpose_y"):
        return f"{w['x']} @ {w['y']}"
    if w.node.op == "squeeze" and w.args["axis"]:
        row = "{x}.squeeze({axis})"
    if w.node.op == "flatten" and w.args["stop_axis"] in (-1, (w.context.rank_of(w.args["x"]) or 0) - 1):
        row = "{x}.flatten({start_axis})"
    if isinstance(axis := w.args.get("axis"), tuple) and len(axis) == 1 and not values_in([axis]):
        row = re.sub(r"\{axis\??\}", literal(axis[0]), row)
    return w.filled(row) if all(name in ignored or w.is_default(name) for name in w.args) else None


def _reshape(w: _Writer) -> str | None:
    """A 0 keeps an axis's size. JAX has no such spelling, and would need a variable to read the size from."""
    x, shape = w.args["x"], w.context.elements(w.args["shape"]) or []
    kept, rank = len([*itertools.takewhile(lambda size: size == 0, shape)]), w.context.rank_of(x) or 0
    if 0 < kept == len(shape) - 1 < rank - 1:
        return f"{w['x']}.flatten({kept})"
    if 0 < kept < rank and 0 not in shape[kept:] and (source := w.context.projected.get(x)):
        code, sizes = w["x"], f"{w.step.reading(source)}.shape"
        rest = [w.number(size, _SETTINGS["shape"]) for size in shape[kept:]]
        return f"{code}.reshape([{', '.join([f'*{sizes}[:{kept}]' if kept > 1 else f'{sizes}[0]', *rest])}])"
    return _row(w)


def _operator(w: _Writer) -> str | None:
    x, y, context = w.args["x"], w.args["y"], w.context
    if w.node.op == "divide" and w.dtype_kind(x) != "f":  # The op rounds integers, and `/` does not.
        return None

    def side(value: Value, other: Value, may_be_number: bool) -> str:
        own, kind, elements = context.type_of(value), context.type_of(other), context.elements(value)
        if may_be_number and elements and len(elements) == 1 and own and kind:
            is_like = own.dtype == kind.dtype and len(own.shape) <= len(kind.shape)
            if is_like:
                return w.number(elements[0], "factor" if w.node.op in ("multiply", "divide") else "offset")
        return context.operand(w.step, value)

    return f"{side(x, y, context.elements(y) is None)} {_OPERATORS[w.node.op]} {side(y, x, True)}"


def _scale(w: _Writer) -> str | None:
    (scale,), bias, kind = w.context.elements(w.args["scale"]) or [None], w.args["bias"], w.dtype_kind(w.args["x"])
    is_whole = all(isinstance(n, Size) or (isinstance(n, int | float) and n % 1 == 0) for n in (scale, bias))
    if scale is None or not (kind == "f" or (kind == "i" and is_whole)):
        return w.filled("paddle.scale({x}, {scale}, bias={bias?}, bias_after_scale={bias_after_scale?})")
    if kind == "i":
        scale, bias = int(scale) if isinstance(scale, float) else scale, int(bias)
    if scale == -1 and bias == 0:
        return f"-{w['x']}"
    times = "" if scale == 1 else f" * {w.number(scale, 'scale')}"
    if scale != 1 and isinstance(scale, float) and 0 < scale < 1 and scale * 65536 % 1:
        divisor = round(1 / scale)  # Paddle saves a division as a product.
        times = f" / {w.number(divisor, 'divisor')}" if np.float32(1 / divisor) == scale and divisor % 10 else times
    plus = "" if bias == 0 else f" {'-' if bias < 0 else '+'} {w.number(abs(bias), 'offset')}"
    return f"{w['x']}{times}{plus}" if w.args["bias_after_scale"] else f"({w['x']}{plus}){times}"


def _slice(w: _Writer) -> str | None:
    x, axes = w.args.get("input", w.args.get("x")), w.args["axes"]
    bounds = [w.context.elements(w.args.get(name, (1,) * len(axes))) for name in ("starts", "ends", "strides")]
    starts, ends, steps = (each or [] for each in bounds)
    dropped = w.args.get("decrease_axis", ())
    if (
        not len(axes) == len(starts) == len(ends) == len(steps)
        or not 0 <= min(axes + dropped, default=-1) <= max(axes) < 9
    ):
        return None
    index = [":"] * (max(axes) + 1)
    for axis, start, end, step in zip(axes, starts, ends, steps):
        first = "" if start == 0 and step == 1 and axis not in dropped else w.context.number(w.step, start)
        is_open = isinstance(end, int) and end >= _TO_THE_END and isinstance(step, int) and step > 0
        rest = "" if axis in dropped else ":" + ("" if is_open else w.number(end, "end"))
        index[axis] = first + rest + ("" if step == 1 or not rest else f":{w.number(step)}")
    return f"{w.context.operand(w.step, x)}[{', '.join(index)}]"


def _pool(w: _Writer) -> str | None:
    args, rank = w.args, int(w.node.op[4])
    kind, is_last = "max" if args["pooling_type"] == "max" else "avg", args["data_format"].endswith("C")
    layout = f", data_format={('NHWC', 'NDHWC')[rank - 2]!r}" * is_last
    if args["global_pooling"] or args["adaptive"]:
        if kind == "max" and is_last:
            return None
        size = "1" if args["global_pooling"] else w.per_axis("kernel_size", "pool_size")
        return f"F.adaptive_{kind}_pool{rank}d({w['x']}, {size}{layout})"
    window = f"{w.per_axis('kernel_size', 'pool_size')}, stride={w.per_axis('strides', 'stride')}"
    if args["padding_algorithm"] != "EXPLICIT":
        window += f", padding={w['padding_algorithm']}"
    elif any(args["paddings"]):
        window += f", padding={w.per_axis('paddings', 'padding')}"
    options = w.filled(", ceil_mode={ceil_mode?}" + ", exclusive={exclusive?}" * (kind == "avg"))
    return f"F.{kind}_pool{rank}d({w['x']}, {window}{options}{layout})"


def _interpolate(w: _Writer) -> str | None:
    args, rank, mode = w.args, (w.context.rank_of(w.args["x"]) or 0) - 2, w.args["interp_method"]
    given = args["size_tensor"] or args["out_size"]
    factors = w.context.elements(args["scale_tensor"] or args["scale"])
    sizes = w.context.elements(given or (args["out_d"], args["out_h"], args["out_w"])[-rank:])
    # With both, the factors place the samples and the size counts them.
    is_both = factors and given and not args["size_tensor"]
    if rank < 1 or sizes is None or factors is None or is_both or (mode == "nearest" and args["align_corners"]):
        return None
    x, name, numbers = w["x"], *(("scale_factor", factors) if factors and not given else ("size", sizes))
    if name == "scale_factor" and len(set(numbers)) == 1:
        amount = w.context.number(w.step, numbers[0], name, is_single=False)
    else:
        amount = w.context.numbers(w.step, numbers, name, is_single=False)
    is_shifted = args["align_mode"] == 1 and "linear" in mode and not args["align_corners"]
    options = ", align_corners=True" * args["align_corners"] + ", align_mode=1" * is_shifted
    if rank != 2 or args["data_format"].endswith("C"):
        axes = ("W", "HW", "DHW")[rank - 1]
        options += f", data_format={f'N{axes}C' if args['data_format'].endswith('C') else f'NC{axes}'!r}"
    return f"F.interpolate({x}, {name}={amount}, mode={w['interp_method']}{options})"


def _op_itself(w: _Writer) -> str:
    for each in w.op.operands:
        if each.kind == "Lod" and each.default is None and w.args[each.name] in w.context.empty_lods:
            w.args[each.name] = None
    unwritable = {"TensorArray": "a tensor array", "Lod": "LoD offsets"}
    used = [w.op.parameters[name].kind for name, arg in w.args.items() if values_in([arg])]
    for kind in used + [kind for kind in w.op.outputs if kind == "TensorArray"]:
        if kind in unwritable:
            raise Unimplemented(f"the op {w.node.op} works on {unwritable[kind]}, which cannot be ported to modules")
    operands = ["None" if each.kind.startswith("Known") else w[each.name] for each in w.op.operands]
    w.step.operands = {value: each.name for each in w.op.operands for value in values_in([w.args[each.name]])}
    while operands[-1:] == ["None"]:
        operands.pop()
    named = [each.name for each in w.op.operands if each.kind.startswith("Known")] + [p.name for p in w.op.attributes]
    attributes = [f"{name}={w[name]}" for name in named if not w.is_default(name)]
    return f"call({', '.join([literal(w.op.name), *operands, *attributes])})"


_SPELLINGS: dict[str, Callable[[_Writer], str | None]] = {
    **dict.fromkeys(_ROWS, _row),
    **dict.fromkeys(_OPERATORS, _operator),
    **{f"{mode}_interp": _interpolate for mode in ("nearest", "linear", "bilinear", "bicubic", "trilinear")},
    **{"scale": _scale, "slice": _slice, "strided_slice": _slice, "pool2d": _pool, "pool3d": _pool},
    "reshape": _reshape,
}


def as_call(node: Node, context: Context) -> Step:
    """The step for any op of the table."""
    if node.op not in OPS:
        raise Unimplemented(f"the op {node.op} cannot be written as source")
    writer = _Writer(node, context)
    if not (code := _SPELLINGS[node.op](writer) if node.op in _SPELLINGS else None):
        code = _op_itself(writer := _Writer(node, context))
        if isinstance(target := writer.step.target, tuple) and len(writer.op.outputs) > 1:
            writer.step.target = (*target, *[None] * (len(writer.op.outputs) - len(target)))
    writer.step.code = code
    return writer.step
