"""The spellings of functions on images, signals and volumes. They are written for channels-last."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from paddlejax.interop._port.sites import Argument, Layout, Site, Spelling
from paddlejax.interop._port.spellings import SPELLINGS, Rule, affine, sizes, spells, table
from paddlejax.interop._port.trees import VARIABLE, Unportable, literal
from paddlejax.nn.functional._arguments import padding_of


def edges(padding: object, rank: int, channels_last: bool = False) -> str | list[tuple[int, int]]:
    """Paddle's padding as "SAME" or as a pair for each axis."""
    numbers, algorithm = padding_of(padding, rank, channels_last)
    pairs = zip(numbers, numbers) if len(numbers) == rank else zip(numbers[::2], numbers[1::2])
    return algorithm if algorithm == "SAME" else list(pairs)


def _each_axis(argument: Argument, rank: int, kind: str = "tuple") -> str:
    """A number for each spatial axis. Where a list will do as well as a tuple, `kind` is empty."""
    is_whole = bool(argument.tensors) or argument.always(lambda x: isinstance(x, list | tuple) and len(x) == rank)
    if is_whole:
        return f"{kind}({sizes(argument)})"
    return "(" + f"{argument}{'[0]' * argument.is_list}, " * rank + ")"


def _padding(site: Site, rank: int) -> str:
    if site.padding.always(lambda value: type(value) is int) and len(set(map(str, site.padding.values))) > 1:
        return "[" + f"({site.padding}, {site.padding}), " * rank + "]"
    pairs = edges(site.padding.constant, rank, not site.last)
    return repr("VALID") if set(pairs) == {(0, 0)} else literal(pairs)


def _pool(kind: str, rank: int) -> Rule:
    def rule(site: Site) -> str:
        window = _each_axis(site.kernel_size, rank)
        strides = window if site.stride.is_none else _each_axis(site.stride, rank)
        padding, function = _padding(site, rank), f"nnx.{kind}_pool"
        options = f"window_shape={window}, strides={strides}, padding={padding}"
        if site.ceil_mode.constant and padding != repr("SAME"):
            function, options = "pool_with_ceiling", f"pool={function}, {options}"
        if kind == "avg" and site.exclusive.constant and (padding != repr("VALID") or site.ceil_mode.constant):
            options += ", count_include_pad=False"
        return f"{function}({site.x}, {options})"

    return rule


def _adaptive(kind: str, rank: int) -> Rule:
    def rule(site: Site) -> str:
        size = site.output_size
        if not size.varies and all(each in (1, [1] * rank, (1,) * rank) for each in size.values):
            return f"jnp.{kind}({site.x}, axis={literal(tuple(range(1, rank + 1)) if rank > 1 else 1)}, keepdims=True)"
        return f"adaptive_pool({site.x}, sizes={_each_axis(size, rank, '')}, reduce=jnp.{kind})"

    return rule


def _convolution(rank: int) -> Rule:
    def rule(site: Site) -> str:
        spatial = "DHW"[-rank:]
        formats = literal((f"N{spatial}C", f"OI{spatial}", f"N{spatial}C"))
        geometry = f"{_each_axis(site.stride, rank)}, {_padding(site, rank)}"
        dilation = "None" if set(map(str, site.dilation.values)) == {"1"} else _each_axis(site.dilation, rank)
        options = f"rhs_dilation={dilation}, dimension_numbers={formats}, feature_group_count={site.groups}"
        bias = "" if site.bias.is_none else f" + {site.bias}"
        return f"lax.conv_general_dilated({site.x}, {site.weight}, {geometry}, {options}){bias}"

    return rule


def _transposed_convolution(rank: int) -> Rule:
    def rule(site: Site) -> str:
        pairs = edges(site.padding.constant, rank, not site.last)
        if isinstance(pairs, str):
            raise Unportable("this padding has no counterpart")
        extras = np.broadcast_to(site.output_padding.integers, rank).tolist()
        padding = [(low, high - extra) for (low, high), extra in zip(pairs, extras)]
        geometry = (
            f"strides={_each_axis(site.stride, rank)}, padding={padding}, dilation={_each_axis(site.dilation, rank)}"
        )
        bias = "" if site.bias.is_none else f" + {site.bias}"
        return f"conv_transpose({site.x}, {site.weight}, {geometry}, groups={site.groups}){bias}"

    return rule


for _rank in 1, 2, 3:
    SPELLINGS[f"conv{_rank}d_transpose"] = Spelling(_transposed_convolution(_rank), Layout.IMAGE)
    _rules = {f"{kind}_pool": _pool(kind, _rank) for kind in ("max", "avg")} | {"conv": _convolution(_rank)}
    _rules |= {"adaptive_avg_pool": _adaptive("mean", _rank), "adaptive_max_pool": _adaptive("max", _rank)}
    table(Layout.IMAGE, **{f"{name}{_rank}d": rule for name, rule in _rules.items()})
table(
    Layout.IMAGE,
    pixel_shuffle="pixel_shuffle({x}, factor={upscale_factor})",
    pixel_unshuffle="pixel_unshuffle({x}, factor={downscale_factor})",
    channel_shuffle="channel_shuffle({x}, groups={groups})",
    prelu="jnp.where({x} > 0, {x}, {x} * {weight})",
    dropout2d="nnx.Dropout({p}, broadcast_dims=(1, 2))({x}, deterministic=not {training}, rngs=rngs)",
)


@spells("interpolate upsample", Layout.IMAGE)
def _interpolate(site: Site) -> str:
    mode, rank = str(site.mode.constant).lower(), site.x.ndim - 2
    if mode in ("bicubic", "area"):
        raise Unportable(f"{mode} interpolation has no counterpart")
    name, given = ("scales", site.scale_factor) if site.size.is_none else ("sizes", site.size)
    target = f"{name}={_each_axis(given, rank, '')}"
    if mode == "nearest":
        site.read.add("align_mode")
        return f"resize_nearest({site.x}, {target})"
    centres = site.align_mode.constant == 0
    return f"resize_linear({site.x}, {target}, align_corners={site.align_corners}, half_pixel={centres})"


@spells("batch_norm", Layout.IMAGE)
def _batch_norm(site: Site) -> str:
    training = site.training if site.use_global_stats.is_none else f"not {site.use_global_stats}"
    statistics = f"{VARIABLE}({site.running_mean}), {VARIABLE}({site.running_var})"
    options = f"momentum={site.momentum}, epsilon={site.epsilon}"
    return f"batch_norm({site.x}, {statistics}, {training}, {options})" + affine(site.weight, site.bias)


@spells("instance_norm", Layout.IMAGE)
def _instance_norm(site: Site) -> str:
    site.read.add("momentum")
    axes = tuple(range(1, site.x.ndim - 1))
    return f"nnx.standardize({site.x}, axis={axes}, epsilon={site.eps})" + affine(site.weight, site.bias)


@spells("grid_sample", Layout.IMAGE)
def _grid_sample(site: Site) -> str:
    if site.x.ndim != 4 or site.padding_mode.constant == "reflection":
        raise Unportable("only images with zeros or their border around them have a counterpart")
    mode = "constant" if site.padding_mode.constant == "zeros" else "nearest"
    return f"grid_sample({site.x}, {site.grid}, mode={mode!r}, align_corners={site.align_corners})"


@spells("affine_grid")
def _affine_grid(site: Site) -> str:
    return f"affine_grid({site.theta}, {sizes(site.out_shape)}[2:], align_corners={site.align_corners})"


@spells("pad", Layout.AXES)
def _pad(site: Site) -> str:
    if site.pad.tensors:
        raise Unportable("the padding is a tensor")
    ndim, mode = site.x.ndim, str(site.mode.constant)
    count = site.pad.always(lambda pad: len(pad) // 2 if isinstance(pad, Sequence) else 0)
    ends_in_channels = str(site.data_format.constant).endswith("C") and (count == ndim - 2 or mode != "constant")
    is_whole = mode == "constant" and count == ndim and site.pad_from_left_axis.constant
    axes = range(ndim) if is_whole else range(ndim - 1 - ends_in_channels, -1, -1)
    pairs = {axis: f"({site.pad}[{2 * n}], {site.pad}[{2 * n + 1}])" for n, axis in zip(range(count), axes)}
    order = [0, *range(2, ndim), 1] if site.last else range(ndim)
    widths = ", ".join(pairs.get(axis, "(0, 0)") for axis in order)
    mode = {"replicate": "edge", "circular": "wrap"}.get(mode, mode)
    fill = f", constant_values={site.value}" * (mode == "constant" and any(site.value.values))
    site.read.add("value")
    return f"jnp.pad({site.x}, [{widths}], mode={mode!r}{fill})"
