"""Decompositions of the kernels that layers and losses use for speed in training, and of those that take a key."""

from __future__ import annotations

from typing import Any

import numpy as np

from paddlejax._core.graph import Value
from paddlejax._formats.decompositions.formulas import Formula, formula
from paddlejax._formats.decompositions.table import rank_of, sizes_of, typed

_FLOAT32, _INT64 = np.dtype("float32"), np.dtype("int64")


@formula("_split_heads")
def _split_heads(f: Formula, x: Any, heads: int) -> Any:
    width = x.type.shape[2]
    return f.transpose(f.reshape(x, shape=(0, 0, heads, max(width // heads, -1))), perm=(0, 2, 1, 3))


@formula("_attention_weights")
def _attention_weights(f: Formula, query: Any, key: Any, mask: Any, scale: float) -> Any:
    scores = f.matmul(f.scale(query, scale=scale), key, transpose_y=True)
    return f.softmax(f.add(scores, mask) if mask else scores, axis=-1)


@formula("_attention")
def _attention(f: Formula, query: Any, key: Any, value: Any, mask: Any, first: Any, last: Any, **args: Any) -> Any:
    scores = f.matmul(f.scale(query, scale=args["scale"]), key, transpose_y=True)
    seen = []
    if mask and mask.type.dtype == bool:
        seen.append(mask)
    elif mask:
        scores = f.add(scores, f.cast(mask, scores.type.dtype))
    columns = _positions(f, key) if first or args["causal"] else None
    if first:
        seen += [f.greater_equal(columns, first), f.less_equal(columns, last)]
    if args["causal"]:
        seen.append(f.less_equal(columns, f.unsqueeze(_positions(f, query), axis=(1,))))
    for each in seen:
        scores = f.add(scores, f.cast(f.log(f.cast(each, _FLOAT32)), scores.type.dtype))
    weights = f.softmax(scores, axis=-1)
    if args["p"] and args["is_test"]:  # It is kept for fine-tuning.
        weights = f.dropout(weights, p=args["p"], is_test=True, mode="upscale_in_train")[0]
    elif args["p"]:
        weights = _dropout(f, weights, args["p"], "upscale_in_train", None)
    return f.matmul(weights, value) if value else weights


def _positions(f: Formula, x: Any) -> Any:
    """0, 1 and so on, along the length of [batch, heads, length, width]."""
    start, step = (f.op.constant([each], _INT64) for each in (0, 1))
    end = f.cast(sizes_of(f.op, x, 2, 3), _INT64)
    return typed(f.op("arange", start=start, end=end, step=step, dtype=_INT64), _INT64, x.type.shape[2:3])


@formula("_join_heads")
def _join_heads(f: Formula, x: Any) -> Any:
    return f.flatten(f.transpose(x, perm=(0, 2, 1, 3)), start_axis=2, stop_axis=3)


@formula("_rms_norm")
def _rms_norm(f: Formula, x: Any, scale: Any, epsilon: float, begin_norm_axis: int) -> Any:
    y = f.widened(x)
    power = f.mean(f.square(y), axis=tuple(range(begin_norm_axis, rank_of(x))), keepdim=True)
    y = f.multiply(y, f.rsqrt(f.add(power, epsilon)))
    return f.cast(f.multiply(y, f.cast(scale, y.type.dtype)) if scale else y, x.type.dtype)


@formula("_rnn_step")
def _rnn_step(f: Formula, x: Any, state: Any, weights: Any, mode: str) -> Any:
    outer = f.add(f.matmul(x, weights[0], transpose_y=True), weights[2])
    inner = f.add(f.matmul(state[0], weights[1], transpose_y=True), weights[3])
    if mode == "LSTM":
        admit, keep, candidate, emit = f.split_with_num(f.add(outer, inner), num=4, axis=rank_of(x) - 1, count=4)
        memory = f.add(f.multiply(f.sigmoid(keep), state[1]), f.multiply(f.sigmoid(admit), f.tanh(candidate)))
        return f.multiply(f.sigmoid(emit), f.tanh(memory)), memory
    if mode == "GRU":
        outer, inner = (f.split_with_num(each, num=3, axis=rank_of(x) - 1, count=3) for each in (outer, inner))
        reset, keep = (f.sigmoid(f.add(outer[gate], inner[gate])) for gate in range(2))
        candidate = f.tanh(f.add(outer[2], f.multiply(reset, inner[2])))
        return (f.add(candidate, f.multiply(keep, f.subtract(state[0], candidate))),)
    return ((f.tanh if mode == "RNN_TANH" else f.relu)(f.add(outer, inner)),)


# Losses


def _reduced(f: Formula, losses: Any, weights: Any, reduction: str) -> Any:
    losses = f.multiply(losses, weights) if weights else losses
    if reduction == "none":
        return losses
    if reduction == "sum" or not weights:
        return getattr(f, reduction)(losses)
    total = f.sum(weights)
    return f.divide(f.sum(losses), f.where(f.equal(total, 0), 1, total))


@formula("_cross_entropy")
def _cross_entropy(f: Formula, input: Any, label: Any, weight: Any, reduction: str, **args: Any) -> Any:
    axis, label, wide = args["axis"] % rank_of(input), f.cast(label, _INT64), f.widened(input)
    spread = label if rank_of(label) == rank_of(input) else f.unsqueeze(label, axis=(axis,))
    losses = f.cross_entropy_with_softmax(wide, spread, **args)[1]
    losses, weights = losses if spread is label else f.squeeze(losses, axis=(axis,)), None
    if weight or args["ignore_index"] >= 0:
        kept = f.not_equal(label, args["ignore_index"])
        weights = f.cast(kept, wide.type.dtype)
    if weight:
        classes = f.unsqueeze(f.multiply(label, f.cast(kept, _INT64)), axis=(-1,))
        weights = f.multiply(weights, f.gather_nd(f.cast(f.reshape(weight, shape=(-1,)), wide.type.dtype), classes))
    return f.cast(_reduced(f, losses, weights, reduction), input.type.dtype)


@formula("_soft_cross_entropy")
def _soft_cross_entropy(f: Formula, input: Any, label: Any, weights: Any, reduction: str, **args: Any) -> Any:
    wide = f.widened(input)
    label, weights = f.cast(label, wide.type.dtype), weights and f.cast(weights, wide.type.dtype)
    losses = f.cross_entropy_with_softmax(wide, label, soft_label=True, **args)[1]
    return f.cast(_reduced(f, losses, weights, reduction), input.type.dtype)


@formula("sigmoid_cross_entropy_with_logits", "pdmodel")
def _sigmoid_cross_entropy(f: Formula, x: Any, label: Any, pos_weight: Any, **args: Any) -> Any:
    """Paddle 2 and 3 give the legacy op's `pos_weight` different meanings."""
    losses = f.sigmoid_cross_entropy_with_logits(x, label, **args)
    if not pos_weight:
        return losses
    if args["normalize"]:
        raise NotImplementedError("a ProgramDesc cannot hold both pos_weight and normalize")
    more = f.multiply(f.subtract(1, pos_weight), f.logsigmoid(x))
    return f.add(losses, f.where(f.equal(label, args["ignore_index"]), 0, more))


@formula("kldiv_loss", "pdmodel")
def _kldiv_loss(f: Formula, x: Any, label: Any, reduction: str, log_target: bool) -> Any:
    return f.kldiv_loss(x, f.exp(label) if log_target else label, reduction=reduction)


# Random numbers. Paddle's ops draw from a generator of their own, so the key is dropped.


def _drawn(f: Formula, name: str, shape: Any, dtype: np.dtype, **args: Any) -> Any:
    """A size may be a tensor, and so may the whole shape."""
    sizes = shape if isinstance(shape, tuple) else [-1] * shape.type.shape[0]
    declared = [-1 if isinstance(size, Value) else size for size in sizes]
    return typed(f.op(name, shape=shape, dtype=dtype, **args), dtype, declared)


def _unit(f: Formula, shape: Any, dtype: np.dtype, seed: int = 0) -> Any:
    dtype = dtype if dtype.itemsize == 8 else _FLOAT32
    return _drawn(f, "uniform", shape, dtype, min=0.0, max=1.0, seed=seed)


@formula("_uniform")
def _uniform(f: Formula, shape: Any, dtype: np.dtype, min: Any, max: Any, seed: int, **key: Any) -> Any:
    unit = _unit(f, shape, dtype, seed)
    low, high = (f.number(each, unit.type.dtype) for each in (min, max))
    return f.cast(f.add(f.multiply(unit, f.subtract(high, low)), low), dtype)


@formula("_normal")
def _normal(f: Formula, shape: Any, dtype: np.dtype, mean: Any, std: Any, **key: Any) -> Any:
    wide = dtype if dtype.itemsize == 8 else _FLOAT32
    standard = _drawn(f, "gaussian", shape, wide)
    return f.cast(f.add(f.multiply(standard, f.number(std, wide)), f.number(mean, wide)), dtype)


@formula("_randint")
def _randint(f: Formula, shape: Any, dtype: np.dtype, low: Any, high: Any, **key: Any) -> Any:
    if any(isinstance(each, Value) or not -(2**31) <= each < 2**31 for each in (low, high)):
        raise NotImplementedError("its bounds must be numbers of 32 bits")
    return f.cast(_drawn(f, "randint", shape, _INT64, low=low, high=high), dtype)


@formula("_randperm")
def _randperm(f: Formula, n: Any, dtype: np.dtype, **key: Any) -> Any:
    if isinstance(n, Value):
        return f.cast(f.argsort(_unit(f, (n,), np.dtype("float64")))[1], dtype)
    return f.cast(typed(f.randperm(n=n, dtype=_INT64), _INT64, (n,)), dtype)


@formula("_dropout")
def _dropout(f: Formula, x: Any, p: Any, mode: str, mask_shape: Any, **key: Any) -> Any:
    unit = _unit(f, f.shape(x) if mask_shape is None and rank_of(x) else mask_shape or (), _FLOAT32)
    p = f.number(p, _FLOAT32)
    factors = f.cast(f.greater_equal(typed(unit, _FLOAT32, x.type.shape) if mask_shape is None else unit, p), _FLOAT32)
    if mode == "upscale_in_train":
        factors = f.divide(factors, f.where(f.less_than(p, 1), f.subtract(1, p), 1))
    return f.multiply(x, f.cast(factors, x.type.dtype))


def _without_key(name: str) -> None:
    @formula(f"_{name}")
    def decompose(f: Formula, key0: Any, key1: Any, **args: Any) -> Any:
        given = next(iter(args.values())).type
        shape = (*given.shape[:-1], args["num_samples"]) if name == "multinomial" else given.shape
        return typed(f.op(name, **args), _INT64 if name in ("binomial", "multinomial") else given.dtype, shape)


for _name in "bernoulli", "poisson", "standard_gamma", "binomial", "multinomial":
    _without_key(_name)


@formula("_same_shape")
def _same_shape(f: Formula, x: Any, target: Any) -> Any:
    return x


@formula("_overwritten")
def _overwritten(f: Formula, x: Any, values: Any) -> Any:
    return values
