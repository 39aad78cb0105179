"""Ops with weights as Paddle's own layers, with the adds and reshapes that those layers were taken apart into."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from paddlejax import nn
from paddlejax._core.errors import PaddleError
from paddlejax._core.graph import Node, Value
from paddlejax._eager.parameter import Parameter
from paddlejax.interop._recover.context import Context
from paddlejax.interop._recover.steps import Step, Target, literal, plain
from paddlejax.nn.initializer import LazyGuard

_FORMATS = {1: ("NCL", "NLC"), 2: ("NCHW", "NHWC"), 3: ("NCDHW", "NDHWC")}
_TIME_FIRST = (1, 0, 2)


class _NoLayer(Exception):
    """The node is not what any layer would have made."""


class _Weight(NamedTuple):
    stored: Value
    shape: tuple[int, ...]  # As the op sees it.


class _Match:
    """One node, and those after it that belong to the same layer."""

    def __init__(self, node: Node, context: Context) -> None:
        self.node, self.args, self.context = node, node.args, context
        self.step = Step(node.op, target=node.results[0])
        self.absorbed: list[Node] = []

    def require(self, condition: object) -> None:
        if not condition:
            raise _NoLayer

    def find_weight(self, value: Value) -> _Weight | None:
        """The stored array that `value` is, or is a reshaping of."""
        if value in self.context.arrays:
            return _Weight(value, self.context.arrays[value].shape)
        node = self.context.makers.get(value)
        if node and node.op in ("reshape", "unsqueeze") and len(node.inputs) == 1:
            if not (weight := self.find_weight(node.args["x"])):
                return None
            blank = np.broadcast_to(False, weight.shape)
            if node.op == "reshape":
                blank = blank.reshape([size or blank.shape[n] for n, size in enumerate(node.args["shape"])])
            for axis in node.args.get("axis", ()):
                blank = np.expand_dims(blank, axis)
            return weight._replace(shape=blank.shape)
        return None

    def weight(self, value: Value) -> _Weight:
        if not (weight := self.find_weight(value)):
            raise _NoLayer
        return weight

    def first(self, *names: str) -> Value:
        """An operand that the ops of one family name differently."""
        return next(self.args[name] for name in names if name in self.args)

    def optional(self, name: str) -> _Weight | None:
        return None if self.args.get(name) is None else self.weight(self.args[name])

    def next_node(self, op: str) -> Node | None:
        """The node that alone reads the result so far, if it is such an op."""
        node = self.context.sole_reader(self.step.results[0])
        return node if node and node.op == op else None

    def absorb(self, node: Node) -> None:
        self.absorbed.append(node)
        self.step.target = node.results[0]

    def added_bias(self, size: int, trailing: int, rank: int) -> _Weight | None:
        """Absorb the addition of a weight for each channel, which has `trailing` axes after it."""
        if not (node := self.next_node("add")):
            return None
        other = node.args["y" if node.args["x"] is self.step.target else "x"]
        bias, wanted = self.find_weight(other), (size,) + (1,) * trailing
        if not bias or bias.shape != (1,) * (len(bias.shape) - len(wanted)) + wanted or len(bias.shape) > rank:
            return None
        self.absorb(node)
        return bias

    def call(self, hint: str, x: str, kind: str, weights: dict[str, _Weight | None], **options: object) -> None:
        """Make the step a call of `nn.<kind>(**options)`, which has these weights."""
        stored = {name: weight.stored for name, weight in weights.items() if weight}
        options = {name: plain(option) for name, option in options.items()}
        key = kind, repr(options), *stored.items()
        layer = self.context.layers.get(key) if stored else None  # One that is called twice stays one.
        if layer is None:
            layer = self.context.layers[key] = self._filled(kind, options, stored)
        path = self.context.path_of(next(iter(stored.values()))) if stored else ()
        self.step.kind, self.step.code = hint, f"{self.step.holding(hint, layer, path)}({x})"

    def _filled(self, kind: str, options: dict[str, object], stored: dict[str, Value]) -> nn.Layer:
        with LazyGuard():
            layer: nn.Layer = getattr(nn, kind)(**options)
        real = {}
        for name, value in stored.items():
            blank, array = getattr(layer, name), self.context.arrays[value]
            self.require(array.dtype.kind in "fV" and array.size == math.prod(blank.shape))
            real[id(blank)] = tensor = self.context.tensor(value, tuple(blank.shape))
            self.require(isinstance(tensor, Parameter) and tensor.shape == blank.shape)
            tensor.stop_gradient |= blank.stop_gradient
            tensor._distribution = blank._init_func._distribution(blank._shape)
        for owner in layer.sublayers(include_self=True):
            for name, blank in list(owner._parameters.items()):
                if blank is not None:
                    setattr(owner, name, real[id(blank)])
        return layer

    def operand(self, value: Value) -> str:
        return self.context.operand(self.step, value)


def _brief(sizes: list[int]) -> int | list[int]:
    return sizes[0] if len(set(sizes)) == 1 else sizes


def _convolution(m: _Match) -> None:
    args, weight, is_transposed = m.args, m.weight(m.args["filter"]), m.node.op.endswith("transpose")
    x, is_last, rank = m.first("input", "x"), args["data_format"].endswith("C"), len(weight.shape) - 2
    m.require(rank in _FORMATS and not args.get("output_size") and len(args["paddings"]) in (rank, 2 * rank))
    channels = weight.shape[0], weight.shape[1] * args["groups"]
    ins, outs = channels if is_transposed else channels[::-1]
    bias = m.added_bias(outs, 0 if is_last else rank, rank + 2)
    edges = np.broadcast_to(np.reshape(args["paddings"], (rank, -1)), (rank, 2))
    window = {"kernel_size": weight.shape[2:], "stride": args["strides"], "dilation": args["dilations"]}
    window |= {"output_padding": args["output_padding"] or (0,) * rank} if is_transposed else {}
    axes = list(range(rank))
    # A signal is convolved as an image of one row or column.
    before, after = m.context.makers.get(x), m.next_node("squeeze")
    if rank == 2 and m.context.arrays[weight.stored].ndim == 3 and before and before.op == "unsqueeze" and after:
        for axis in (0, 1):
            place = axis + (1 if is_last else 2)
            is_unit = weight.shape[2 + axis] == 1 and not edges[axis].any()
            if is_unit and {before.args["axis"], after.args["axis"]} <= {(place,), (place - 4,)}:
                x, axes = before.args["x"], [1 - axis]
                m.absorb(after)
                bias = bias or m.added_bias(outs, 0 if is_last else 1, 3)
                break
    options = {name: _brief([sizes[axis] for axis in axes]) for name, sizes in window.items()}
    edges = edges[axes]
    padding = _brief((edges[:, 0] if (edges[:, 0] == edges[:, 1]).all() else edges.ravel()).tolist())
    m.call(
        "conv",
        m.operand(x),
        f"Conv{len(axes)}D{'Transpose' * is_transposed}",
        {"weight": weight, "bias": bias},
        in_channels=ins,
        out_channels=outs,
        **options,
        padding=padding if args["padding_algorithm"] == "EXPLICIT" else args["padding_algorithm"],
        groups=args["groups"],
        bias_attr=None if bias else False,
        data_format=_FORMATS[len(axes)][is_last],
    )


def _linear(m: _Match) -> None:
    args = m.args
    x, weight = m.first("x", "input"), m.weight(m.first("y", "w", "weight"))
    unusual = ("transpose_x", "transpose_y", "transpose_weight", "padding_weights")
    m.require(len(weight.shape) == 2 and weight.stored not in m.context.constants and not any(map(args.get, unusual)))
    m.require(args.get("y_num_col_dims", 1) == 1 and args.get("activation_type", "") in ("", "relu"))
    code, rank = m.operand(x), m.context.rank_of(x)
    if (kept := args.get("x_num_col_dims", args.get("in_num_col_dims"))) is not None and rank != kept + 1:
        code, rank = f"{code}.flatten({int(kept)})", kept + 1
    bias = m.optional("bias") or (None if args.get("activation_type") else m.added_bias(weight.shape[1], 0, rank or 1))
    sizes = dict(zip(("in_features", "out_features"), weight.shape))
    m.call("linear", code, "Linear", {"weight": weight, "bias": bias}, **sizes, bias_attr=None if bias else False)
    if args.get("activation_type"):
        m.step.code = f"F.relu({m.step.code})"
    if m.step.inputs == [x] and rank == m.context.rank_of(x):
        m.context.projected[m.step.results[0]] = x


def _norm(m: _Match) -> None:
    args, scale, bias = m.args, m.optional("scale"), m.optional("bias")
    m.require(not any(m.context.readers[value] for value in m.node.results[1:]))
    weights, kind = {"weight": scale, "bias": bias}, m.context.type_of(args["x"])
    options = {
        "epsilon": args["epsilon"],
        "weight_attr": None if scale else False,
        "bias_attr": None if bias else False,
    }
    first = m.optional("mean") or scale or bias
    if kind is None:
        raise _NoLayer
    rank, is_last = max(len(kind.shape) - 2, 1), args.get("data_format", "").endswith("C")
    if m.node.op == "layer_norm":
        shape = kind.shape[args["begin_norm_axis"] :]
        shape = (math.prod(first.shape),) if first and len(shape) == 1 else shape
        m.require(shape and min(shape) > 0)
        name, options = "LayerNorm", options | {"normalized_shape": shape}
    else:
        size = math.prod(first.shape) if first else kind.shape[-1 if is_last else 1]
        m.require(rank in _FORMATS and size > 0)
        options["data_format"] = _FORMATS[rank][is_last]
        if m.node.op == "group_norm":
            name, options = "GroupNorm", options | {"num_groups": args["groups"], "num_channels": size}
        elif m.node.op == "instance_norm":
            m.require(bool(scale) == bool(bias))
            name, options, weights = (
                f"InstanceNorm{rank}D",
                options | {"num_features": size},
                {"scale": scale, "bias": bias},
            )
        else:
            m.require(args["use_global_stats"] or (args["is_test"] and not args["trainable_statistics"]))
            name, options = f"BatchNorm{rank}D", options | {"num_features": size, "momentum": args["momentum"]}
            weights |= {"_mean": first, "_variance": m.weight(args["variance"])}
    m.call("bn" if m.node.op == "batch_norm" else "norm", m.operand(args["x"]), name, weights, **options)


def _embedding(m: _Match) -> None:
    weight, padding = m.weight(m.args["weight"]), m.args["padding_idx"]
    m.require(len(weight.shape) == 2 and padding >= -1)
    sizes = dict(zip(("num_embeddings", "embedding_dim"), weight.shape))
    x = m.operand(m.args["x"])
    m.call("embedding", x, "Embedding", {"weight": weight}, **sizes, padding_idx=None if padding < 0 else padding)


def _prelu(m: _Match) -> None:
    weight, x = m.weight(m.args["alpha"]), m.operand(m.args["x"])
    m.require(m.args["mode"] != "element")
    options = {"num_parameters": math.prod(weight.shape), "data_format": m.args["data_format"]}
    m.call("prelu", x, "PReLU", {"_weight": weight}, **options)


def _dropout(m: _Match) -> None:
    m.require(isinstance(m.args["p"], int | float))
    mode = "upscale_in_train" if m.args["mode"] == "upscale_in_train" else "downscale_in_infer"
    m.call("dropout", m.operand(m.args["x"]), "Dropout", {}, p=m.args["p"], mode=mode)


def _padding(m: _Match) -> None:
    """No layer, but taken apart as one is: images and signals are padded as volumes."""
    before, after = m.context.makers.get(m.args["x"]), m.next_node("squeeze")
    if not (before and after and before.op == "unsqueeze"):
        raise _NoLayer
    is_last, added = m.args["data_format"].endswith("C"), m.context.elements(before.args["axis"]) or []
    edges, value = (m.context.elements(m.args[name]) or [] for name in ("paddings", "pad_value"))
    axes = [axis - is_last for axis in (4, 4, 3, 3, 2, 2)]  # That of each edge.
    m.require(added == m.context.elements(after.args["axis"]) and len(edges) == 6 and len(value) == 1)
    m.require(added == sorted({axis for axis in axes if axis in added}) and len(added) in (1, 2))
    m.require(not any(edge for edge, axis in zip(edges, axes) if axis in added))
    pads = [edge for edge, axis in zip(edges, axes) if axis not in added]
    m.absorb(after)
    code = [m.operand(before.args["x"]), m.context.numbers(m.step, pads, "padding"), f"mode={literal(m.args['mode'])}"]
    code += [f"value={m.context.number(m.step, value[0])}"] if value[0] else []
    m.step.code = f"F.pad({', '.join(code)}, data_format={_FORMATS[3 - len(added)][is_last]!r})"
    m.step.kind = "pad"


def _recurrent(m: _Match) -> None:
    args, x, states = m.args, m.args["x"], m.args["pre_state"]
    directions = ("", "_reverse")[: 1 + args["is_bidirec"]]
    m.require(len(args["weight_list"]) == 4 * args["num_layers"] * len(directions))
    cells = [f"l{depth}{direction}" for depth in range(args["num_layers"]) for direction in directions]
    names = [f"{kind}_{side}_{cell}" for kind in ("weight", "bias") for cell in cells for side in ("ih", "hh")]
    weights = [m.weight(value) for value in args["weight_list"]]
    before, after = m.context.makers.get(x), m.next_node("transpose")
    is_batch_first = before is not None and before.op == "transpose" and before.args["perm"] == _TIME_FIRST
    is_batch_first &= bool(after and after.args["perm"] == _TIME_FIRST) or not m.context.readers[m.node.results[0]]
    if is_batch_first and before:
        x = before.args["x"]
        if after:
            m.absorb(after)
    codes = [m.operand(x)]
    if not all(_is_zeros(state, m.context) for state in states):
        codes.append(f"({', '.join(map(m.operand, states))})")
    if args.get("sequence_length") is not None:
        codes.append(f"sequence_length={m.operand(args['sequence_length'])}")
    kind = args["mode"] if args["mode"] in ("LSTM", "GRU") else "SimpleRNN"
    options = {
        "input_size": weights[0].shape[-1],
        "hidden_size": weights[1].shape[-1],
        "num_layers": args["num_layers"],
    }
    options |= {"direction": "bidirect" if args["is_bidirec"] else "forward", "dropout": args["dropout_prob"]}
    options |= {"activation": "relu"} if args["mode"] == "RNN_RELU" else {}
    hint = "rnn" if kind == "SimpleRNN" else kind.lower()
    m.call(hint, ", ".join(codes), kind, dict(zip(names, weights)), **options, time_major=not is_batch_first)
    finals: tuple[Target, ...] = (*m.node.outputs[2:3], ())[0] or (None, None)
    m.step.target = m.step.target, finals[:2] if kind == "LSTM" else finals[0]


def _is_zeros(value: Value, context: Context) -> bool:
    if (node := context.makers.get(value)) and node.op.startswith("full"):
        return context.elements(node.args["value"]) == [0]
    return value in context.constants and not context.constants[value].any()


_RULES: dict[str, Callable[[_Match], None]] = {
    **dict.fromkeys(["conv2d", "depthwise_conv2d", "conv3d"], _convolution),
    **dict.fromkeys(["conv2d_transpose", "depthwise_conv2d_transpose", "conv3d_transpose"], _convolution),
    **dict.fromkeys(["matmul", "matmul_with_flatten", "fc", "linear_v2"], _linear),
    **dict.fromkeys(["batch_norm", "layer_norm", "group_norm", "instance_norm"], _norm),
    **{"embedding": _embedding, "prelu": _prelu, "dropout": _dropout, "rnn": _recurrent, "pad3d": _padding},
}


def as_layer(node: Node, context: Context) -> tuple[Step, list[Node]] | None:
    """The call of a layer that does the node's work, and the later nodes whose work it does too."""
    if node.op not in _RULES:
        return None
    match = _Match(node, context)
    try:
        _RULES[node.op](match)
    except (_NoLayer, PaddleError, ValueError, IndexError):  # If its sizes are wrong, the op says so when it runs.
        return None
    return match.step, match.absorbed
