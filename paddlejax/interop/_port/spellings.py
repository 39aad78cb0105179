"""Paddle's functions in the words of `jnp`, `nnx` and `lax`. Any other is ported as its kernel."""

from __future__ import annotations

import itertools
from collections.abc import Callable

from paddlejax._eager.dtypes import get_default_dtype
from paddlejax.interop._port.sites import Argument, Layout, Site, Spelling, is_dtype_argument, is_same_dtype
from paddlejax.interop._port.trees import AS_TUPLE, Unportable, dtype_text, literal
from paddlejax.interop._port.values import Seen, tensors_in

Rule = Callable[[Site], str]
SPELLINGS: dict[str, Spelling] = {}


def spells(names: str, layout: Layout = Layout.PLAIN) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        SPELLINGS.update(dict.fromkeys(names.split(), Spelling(rule, layout)))
        return rule

    return register


def table(layout: Layout, **texts: str | Rule) -> None:
    SPELLINGS.update({name: Spelling(text, layout) for name, text in texts.items()})


def _calling(function: str) -> Rule:
    return lambda site: f"{function}({site.first})"


_SAME_NAMES = """abs acos acosh asin asinh atan atanh ceil conj cos cosh exp expm1 floor isfinite isinf isnan log log10
log1p log2 real imag angle logical_not reciprocal sign sin sinh sqrt square tan tanh trunc"""
_OPERATORS = {
    "add": "+", "subtract": "-", "multiply": "*", "divide": "/", "floor_divide": "//", "remainder": "%", "mod": "%",
    "pow": "**", "equal": "==", "not_equal": "!=", "less_than": "<", "less_equal": "<=", "greater_than": ">",
    "greater_equal": ">=", "bitwise_and": "&", "bitwise_or": "|", "bitwise_xor": "^",
}  # fmt: skip
_BINARY = "maximum minimum fmax fmin atan2 logaddexp logical_and logical_or logical_xor"
table(Layout.ELEMENTWISE, **{name: _calling(f"jnp.{name}") for name in _SAME_NAMES.split()})
table(Layout.ELEMENTWISE, **{name: f"{{x}} {sign} {{y}}" for name, sign in _OPERATORS.items()})
table(Layout.ELEMENTWISE, **{name: f"jnp.{name}({{x}}, {{y}})" for name in _BINARY.split()})
table(
    Layout.ELEMENTWISE,
    **{name: _calling(f"nnx.{name}") for name in ("relu", "relu6", "silu", "swish", "sigmoid", "log_sigmoid", "selu")},
    **dict.fromkeys(["clone", "contiguous", "assign", "cpu", "cuda"], _calling("")),
    neg="-{x}",
    rsqrt="lax.rsqrt({x})",
    erf="lax.erf({x})",
    round=_calling("lax.round"),
    detach=_calling("lax.stop_gradient"),
    float="{self}.astype(jnp.float32)",
    clip="jnp.clip({x}, {min}, {max})",
    where="jnp.where({condition}, {x}, {y})",
    masked_fill="jnp.where({mask}, {value}, {x})",
    expand_as="jnp.broadcast_to({x}, {y}.shape)",
    lerp="{x} + {weight} * ({y} - {x})",
    zeros_like="jnp.zeros_like({x}, dtype={dtype})",
    ones_like="jnp.ones_like({x}, dtype={dtype})",
    full_like="jnp.full_like({x}, {fill_value}, dtype={dtype})",
    gelu="nnx.gelu({x}, approximate={approximate})",
    leaky_relu="nnx.leaky_relu({x}, negative_slope={negative_slope})",
    elu="nnx.elu({x}, alpha={alpha})",
    celu="nnx.celu({x}, alpha={alpha})",
    hardswish="nnx.hard_swish({x})",
    hardtanh="jnp.clip({x}, {min}, {max})",
    softplus="nnx.softplus({x})",
    softsign="nnx.soft_sign({x})",
    mish="jax.nn.mish({x})",
    tanhshrink="{x} - jnp.tanh({x})",
)
table(
    Layout.AXES,
    concat="jnp.concatenate({x}, axis={axis})",
    roll=lambda site: f"jnp.roll({site.x}, {site.shifts}, axis={_some_axes(site)})",
    flip="jnp.flip({x}, axis={axis})",
    cumsum=lambda site: f"jnp.cumsum({site.x}, axis={_some_axes(site)}, dtype={site.dtype})",
    chunk="jnp.split({x}, {chunks}, axis={axis})",
    glu="nnx.glu({x}, axis={axis})",
    normalize="{x} / jnp.maximum(jnp.linalg.norm({x}, {p}, axis={axis}, keepdims=True), {epsilon})",
    sort="jnp.sort({x}, axis={axis}, descending={descending})",
    argsort="jnp.argsort({x}, axis={axis}, descending={descending})",
    repeat_interleave=lambda site: f"jnp.repeat({site.x}, {site.repeats}, axis={_some_axes(site)})",
)
table(
    Layout.PLAIN,
    mm="{input} @ {mat2}",
    bmm="{x} @ {y}",
    dot="({x} * {y}).sum(axis=-1)",
    outer="jnp.outer({x}, {y})",
    einsum="jnp.einsum({equation}, *{operands})",
    t="{input}.T",
    moveaxis="jnp.moveaxis({x}, {source}, {destination})",
    stack="jnp.stack({x}, axis={axis})",
    unbind="list(jnp.unstack({input}, axis={axis}))",
    unstack="list(jnp.unstack({x}, axis={axis}))",
    tile="jnp.tile({x}, {repeat_times})",
    scatter_nd_add="{x}.at[jnp.unstack({index}, axis=-1)].add({updates})",
    cdist="jnp.linalg.vector_norm({x}[..., None, :] - {y}[..., None, :, :], axis=-1, ord={p})",
    is_floating_point=lambda site: f"jnp.issubdtype({site.first}.dtype, jnp.floating)",
    tril="jnp.tril({x}, k={diagonal})",
    triu="jnp.triu({x}, k={diagonal})",
    diag="jnp.diag({x}, k={offset})",
    diagonal="jnp.diagonal({x}, offset={offset}, axis1={axis1}, axis2={axis2})",
    index_select="jnp.take({x}, {index}, axis={axis})",
    take_along_axis="jnp.take_along_axis({arr}, {indices}, axis={axis})",
    index_sample="jnp.take_along_axis({x}, {index}, axis=1)",
    gather_nd="{x}[jnp.unstack({index}, axis=-1)]",
    masked_select="{x}[jnp.broadcast_to({mask}, {x}.shape)]",
    one_hot="nnx.one_hot({x}, {num_classes})",
    embedding="{weight}[{x}]",
    linspace="jnp.linspace({start}, {stop}, {num}, dtype={dtype})",
    eye="jnp.eye({num_rows}, M={num_columns}, dtype={dtype})",
    full=lambda site: f"jnp.full({sizes(site.shape)}, {site.fill_value}, {_dtype(site)})",
    **dict.fromkeys(["zeros", "empty"], lambda site: f"jnp.zeros({sizes(site.shape)}, dtype={site.dtype})"),
    ones=lambda site: f"jnp.ones({sizes(site.shape)}, dtype={site.dtype})",
    rand=lambda site: f"rngs.uniform({sizes(site.shape)}, dtype={site.dtype})",
    randn=lambda site: f"rngs.normal({sizes(site.shape)}, dtype={site.dtype})",
    standard_normal=lambda site: f"rngs.normal({sizes(site.shape)}, dtype={site.dtype})",
    rand_like=lambda site: f"rngs.uniform({site.first}.shape, dtype={site.first}.dtype)",
    bernoulli="(rngs.uniform({x}.shape) < {x}).astype({x}.dtype)",
    randn_like="rngs.normal({x}.shape, {x}.dtype)",
    normal=lambda site: f"{site.mean} + {site.std} * rngs.normal({sizes(site.shape)})",
    uniform=lambda site: f"rngs.uniform({sizes(site.shape)}, minval={site.min}, maxval={site.max}, dtype={site.dtype})",
    numel="{x}.size",
    dim="{self}.ndim",
    item="{self}.item(*{args})",
    tolist=lambda site: f"{site.first}.tolist()",
    numpy="np.asarray({self})",
    shape="np.array({input}.shape)",
    type_as="{self}.astype({other}.dtype)",
    add_n="sum({inputs})",
)


for _name in "fft", "ifft", "rfft", "irfft":
    SPELLINGS[_name] = Spelling(f"jnp.fft.{_name}({{x}}, n={{n}}, axis={{axis}}, norm={{norm}})")
    for _each in f"{_name}2", f"{_name}n":
        SPELLINGS[_each] = Spelling(f"jnp.fft.{_each}({{x}}, s={{s}}, axes={{axes}}, norm={{norm}})")


def sizes(shape: Argument) -> str:
    """A tuple of integers, from an argument that may hold them in tensors."""
    if shape.always(lambda value: isinstance(value, Seen)):
        return f"tuple({shape}.tolist())"
    if shape.tensors:
        return f"tuple(np.asarray(size).item() for size in {shape})"
    return f"{AS_TUPLE}({shape})" if shape.is_list else f"({shape},)"


def _dtype(site: Site) -> str:
    return dtype_text(get_default_dtype()) if site.dtype.is_none else f"{site.dtype}"


def _some_axes(site: Site) -> str:
    """Without an axis these work on the flattened operand, whose order the layout decides."""
    site.require_plain(unless=not site.axis.is_none)
    return site.moved()


def _drops(site: Site, axes: list[int]) -> None:
    """The result lacks these axes. It is channels-last only while it has both a batch and channels."""
    ndim = site.first.ndim
    left = [axis for axis in range(ndim) if axis not in {each % ndim for each in axes}]
    site.require_plain(unless=left[:1] != [1] or len(left) == 1)
    site.gives_last &= left[:2] == [0, 1]


def _reduction(text: str) -> Rule:
    def rule(site: Site) -> str:
        if site.last and not site.axis.is_none and not site.keepdim.constant:
            _drops(site, site.axis.integers)
        if "arg" in text:
            _some_axes(site)
            site.read.add("dtype")
        return text.format_map(site)

    return rule


_ALONG = "axis={axis}, keepdims={keepdim}"
_METHODS = {name: name for name in ("all", "any", "argmax", "argmin", "max", "min")} | {"amax": "max", "amin": "min"}
table(Layout.AXES, **{name: _reduction(f"{{x}}.{method}({_ALONG})") for name, method in _METHODS.items()})
table(
    Layout.AXES,
    **{name: _reduction(f"{{x}}.{name}({_ALONG}, dtype={{dtype}})") for name in ("sum", "mean", "prod")},
    logsumexp=_reduction(f"nnx.logsumexp({{x}}, {_ALONG})"),
    std=lambda site: _reduction(f"{{x}}.std({_ALONG}, ddof={int(bool(site.unbiased.constant))})")(site),
    var=lambda site: _reduction(f"{{x}}.var({_ALONG}, ddof={int(site.unbiased.constant is not False)})")(site),
)


@spells("norm", Layout.AXES)
def _norm(site: Site) -> str:
    if (order := site.p.constant) in (None, "fro"):
        order = 2
    elif site.axis.is_list or isinstance(order, str):
        raise Unportable("the norm of a matrix has no counterpart")
    return _reduction(f"jnp.linalg.vector_norm({{x}}, {_ALONG}, ord={literal(order)})")(site)


@spells("astype cast", Layout.ELEMENTWISE)
def _cast(site: Site) -> str:
    return f"{site.first}.astype({site.dtype})"


@spells("_cast", Layout.ELEMENTWISE)
def _cast_if_needed(site: Site) -> str:
    site.read.add("dtype")
    return f"{site.first}" if is_same_dtype(site) else _cast(site)


@spells("scale", Layout.ELEMENTWISE)
def _scale(site: Site) -> str:
    if site.bias_after_scale.constant:
        return f"{site.x} * {site.scale} + {site.bias}"
    return f"({site.x} + {site.bias}) * {site.scale}"


@spells("hardsigmoid", Layout.ELEMENTWISE)
def _hardsigmoid(site: Site) -> str:
    is_usual = all(abs(float(str(each)) - 1 / 6) < 1e-6 for each in site.slope.values) and site.offset.constant == 0.5
    return f"nnx.hard_sigmoid({site.x})" if is_usual else f"jnp.clip({site.x} * {site.slope} + {site.offset}, 0, 1)"


def _softmax(function: str) -> Rule:
    def rule(site: Site) -> str:
        cast = "" if site.dtype.is_none else f".astype({site.dtype})"
        return f"{function}({site.x}{cast}, axis={site.moved()})"

    return rule


table(Layout.AXES, softmax=_softmax("nnx.softmax"), log_softmax=_softmax("nnx.log_softmax"))


@spells("cosine_similarity")
def _cosine_similarity(site: Site) -> str:
    x, y, axis = site.x1, site.x2, site.axis
    squares = f"({x}**2).sum({axis}) * ({y}**2).sum({axis})"
    return f"({x} * {y}).sum({axis}) / jnp.sqrt(jnp.maximum({squares}, {site.eps}**2))"


@spells("swiglu", Layout.PLAIN)
def _swiglu(site: Site) -> str:
    x, y = (f"jnp.split({site.x}, 2, axis=-1)[{n}]" for n in (0, 1)) if site.y.is_none else (site.x, site.y)
    return f"nnx.silu({x}) * {y}"


@spells("matmul")
def _matmul(site: Site) -> str:
    pairs = (site.x, site.transpose_x), (site.y, site.transpose_y)
    return " @ ".join(f"{each}{'.mT' * bool(flag.constant and each.ndim > 1)}" for each, flag in pairs)


@spells("linear")
def _linear(site: Site) -> str:
    return f"{site.x} @ {site.weight}" + ("" if site.bias.is_none else f" + {site.bias}")


def _zeros_in(shape: object) -> list[int]:
    return [axis for axis, size in enumerate(shape) if size == 0] if isinstance(shape, list | tuple) else []


def _keeps_channels(site: Site) -> bool:
    """Whether only the axes after the batch and the channels were regrouped. One shape alone could be chance."""
    pairs = list(zip(site.first.tensors, tensors_in(site.results)))
    return len({x.shape for x, _ in pairs}) > 1 and all(x.ndim > 1 and x.shape[:2] == y.shape[:2] for x, y in pairs)


def _pooled(site: Site) -> str | None:
    """For a channels-last image of one pixel that becomes [batch, channels]. It fails on any larger."""
    pairs = list(zip(site.first.tensors, tensors_in(site.results)))
    if not site.last or not all(y.shape == x.shape[:2] for x, y in pairs):
        return None
    return f"{site.first}.squeeze({literal(tuple(range(1, site.first.ndim - 1)))})"


@spells("reshape view", Layout.AXES)
def _reshape(site: Site) -> str:
    shape = site.shape if "shape" in site.arguments else site.shape_or_dtype
    if is_dtype_argument(shape):
        raise Unportable("a view as another dtype has no counterpart")
    copied = shape.always(_zeros_in)  # A 0 stands for the operand's size.
    if pooled := _pooled(site):
        return pooled
    if (site.last or site.is_wanted_last) and _keeps_channels(site) and copied in ([], [0], [0, 1]):
        site.last = site.gives_last = True
        batch = f"{site.x}.shape[0]" if copied else f"{sizes(shape)}[0]"
        channels = f"{site.x}.shape[-1]" if 1 in copied else f"{sizes(shape)}[1]"
        return f"{site.x}.reshape({batch}, *{sizes(shape)}[2:], {channels})"
    site.require_plain()
    if copied != list(range(len(copied))):
        return f"{site.x}.reshape([size or {site.x}.shape[axis] for axis, size in enumerate({shape})])"
    if copied:
        return f"{site.x}.reshape(*{site.x}.shape[:{len(copied)}], *{sizes(shape)}[{len(copied)}:])"
    return f"{site.x}.reshape({sizes(shape)})"


@spells("flatten", Layout.AXES)
def _flatten(site: Site) -> str:
    (start,), (stop,) = site.start_axis.integers, site.stop_axis.integers
    if start == 1 and (pooled := _pooled(site)):
        return pooled
    if site.last:
        start, stop = start % site.x.ndim, stop % site.x.ndim
        site.require_plain(unless=start > 1)
        return f"lax.collapse({site.x}, {start - 1}, {stop})"
    if (start, stop) == (0, -1):
        return f"{site.x}.ravel()"
    return f"lax.collapse({site.x}, {start}{f', {stop + 1}' * (stop != -1)})"


@spells("squeeze", Layout.AXES)
def _squeeze(site: Site) -> str:
    if site.axis.is_none:
        site.require_plain()
        return f"{site.x}.squeeze()"
    ones = site.x.always(lambda x: [axis for axis in site.axis.integers for y in tensors_in(x) if y.shape[axis] == 1])
    if ones != site.axis.integers:
        raise Unportable("it squeezes an axis whose size is not 1")
    if site.last:
        _drops(site, ones)
    return f"{site.x}.squeeze({site.moved()})"


@spells("unsqueeze", Layout.AXES)
def _unsqueeze(site: Site) -> str:
    is_fixed = not site.axis.varies and len({(str(n), x.ndim) for n, x in zip(site.axis.values, site.x.tensors)}) == 1
    if not site.axis.is_list and not is_fixed:
        site.require_plain()
        return f"jnp.expand_dims({site.x}, {site.axis})"
    is_new = [False] * site.x.ndim
    for axis in site.axis.integers:  # Paddle inserts them one after another.
        is_new.insert(axis % (len(is_new) + 1), True)
    axes = [axis for axis, each in enumerate(is_new) if each]
    if (site.last or site.is_wanted_last) and min(axes) > 1:
        site.last = site.gives_last = True
        axes = [axis - 1 for axis in axes]
    else:
        site.require_plain()
        if not site.axis.is_list:
            return f"jnp.expand_dims({site.x}, {site.axis})"
    return f"jnp.expand_dims({site.x}, {tuple(axes) if axes[1:] else axes[0]})"


@spells("transpose permute swapaxes", Layout.AXES)
def _transpose(site: Site) -> str:
    order = site.dims if "dims" in site.arguments else site.perm
    is_fixed = order.is_list and not order.varies and len({str(each) for each in order.values}) == 1
    axes = [each % len(order.integers) for each in order.integers] if is_fixed else []
    if site.last and axes == [0, *range(2, len(axes)), 1]:
        site.gives_last = False
        return f"{site.first}"
    site.require_plain()  # A change of layout before or after is merged with it later.
    if not order.is_list:
        first, second = [each for each in (order, site.dim0, site.dim1) if not each.is_none]
        return f"{site.first}.swapaxes({first}, {second})"
    if not is_fixed:
        return f"{site.first}.transpose({order})"
    # Swapping the two last of three axes is most often no change of layout.
    site.gives_last = len(axes) > (2 if site.is_wanted_last else 3) and axes == [
        0,
        len(axes) - 1,
        *range(1, len(axes) - 1),
    ]
    return f"{site.first}" if site.gives_last else f"{site.first}.transpose({', '.join(map(str, axes))})"


@spells("split", Layout.AXES)
def _split(site: Site) -> str:
    parts = site.num_or_sections
    if not parts.is_list:
        return f"jnp.split({site.x}, {parts}, axis={site.moved()})"
    if any(isinstance(each, list | tuple) and -1 in each[:-1] for each in parts.values):
        numbers, gap = parts.integers, parts.integers.index(-1)
        ends = [f"{site.x}.shape[{site.moved()}] - {sum(numbers[place:])}" for place in range(gap + 1, len(numbers))]
        cuts = [*map(str, itertools.accumulate(numbers[:gap])), *ends]
        return f"jnp.split({site.x}, [{', '.join(cuts)}], axis={site.moved()})"
    if parts.source:
        return f"jnp.split({site.x}, np.cumsum({parts}[:-1]), axis={site.moved()})"
    return f"jnp.split({site.x}, {list(itertools.accumulate(parts.integers[:-1]))}, axis={site.moved()})"


@spells("expand broadcast_to")
def _expand(site: Site) -> str:
    keeps = any(isinstance(each, list | tuple) and -1 in each for each in site.shape.values)
    return f"{'expand_to' if keeps else 'jnp.broadcast_to'}({site.x}, {sizes(site.shape)})"


@spells("gather")
def _gather(site: Site) -> str:
    index = f"{site.index}{'.ravel()' * (site.index.ndim > 1)}"
    return f"{site.x}[{index}]" if site.axis.is_none else f"jnp.take({site.x}, {index}, axis={site.axis})"


@spells("scatter")
def _scatter(site: Site) -> str:
    rows = f"at[{site.index}{'.ravel()' * (site.index.ndim > 1)}]"
    change = "set" if site.overwrite.constant else f"set(0).{rows}.add"
    return f"{site.x}.{rows}.{change}({site.updates})"


@spells("index_add")
def _index_add(site: Site) -> str:
    before = ":, " * (site.axis.integers[0] % site.x.ndim)
    return f"{site.x}.at[{before}{site.index}].add({site.value})"


@spells("put_along_axis")
def _put_along_axis(site: Site) -> str:
    return f"jnp.put_along_axis({site.arr}, {site.indices}, {site.values}, {site.axis}, inplace=False)"


@spells("sequence_mask")
def _sequence_mask(site: Site) -> str:
    length = f"{site.x}.max()" if site.maxlen.is_none else site.maxlen
    return f"(jnp.arange({length}) < {site.x}[..., None]).astype({site.dtype})"


@spells("_unroll")
def _unroll(site: Site) -> str:
    if any(site.kwargs.values) or not site.inputs.always(lambda value: isinstance(value, Seen)):
        raise Unportable("only a cell that takes one tensor and its states has a counterpart")
    time_axis = 0 if site.time_major.constant else 1

    def zeros(state: object) -> str:
        if isinstance(state, Seen):
            return f"jnp.zeros(({site.inputs}.shape[{1 - time_axis}], *{state.shape[1:]}), {dtype_text(state.dtype)})"
        assert isinstance(state, list | tuple)
        return f"({', '.join(map(zeros, state))},)"

    ends = Argument([each[1] for each in site.results if isinstance(each, tuple)], site.inputs.owners, name="its state")
    options = f"lengths={site.lengths}, time_axis={time_axis}, reverse={site.reverse}"
    return (
        f"unroll({site.cell}, {site.inputs}, {ends.always(zeros) if site.states.is_none else site.states}, {options})"
    )


@spells("randint")
def _randint(site: Site) -> str:
    low, high = (0, site.low) if site.high.is_none else (site.low, site.high)
    return f"rngs.randint({sizes(site.shape)}, {low}, {high}{'' if site.dtype.is_none else f', {site.dtype}'})"


@spells("slice")
def _slice(site: Site) -> str:
    index = [":"] * site.input.ndim
    for place, axis in enumerate(site.axes.integers):
        index[axis] = f"{site.starts}[{place}]:{site.ends}[{place}]"
    return f"{site.input}[{', '.join(index)}]"


@spells("topk")
def _topk(site: Site) -> str:
    site.read.add("sorted")
    return f"lax.top_k({site.x}, {site.k}{'' if site.axis.is_none else f', axis={site.axis}'})"


@spells("arange")
def _arange(site: Site) -> str:
    limits = [site.start] if site.end.is_none else [site.start, site.end]
    limits += [site.step] if site.step.source and len(limits) > 1 else []
    return f"jnp.arange({', '.join(f'{each}' + '.item()' * bool(each.tensors) for each in limits)}, dtype={site.dtype})"


@spells("meshgrid")
def _meshgrid(site: Site) -> str:
    is_nested = site.args.always(lambda args: isinstance(args, list) and isinstance(args[0], list | tuple))
    return f"jnp.meshgrid(*{site.args}{'[0]' * is_nested}, indexing={site.indexing})"


@spells("to_tensor")
def _to_tensor(site: Site) -> str:
    site.read.add("stop_gradient")
    return f"jnp.asarray({site.data}, dtype={site.dtype})"


@spells("dropout", Layout.ELEMENTWISE)
def _dropout(site: Site) -> str:
    kept = f" * (1 - {site.p})" * (site.mode.constant != "upscale_in_train")
    if not any(site.training.values) or not any(site.p.values):
        site.read.add("axis")
        return f"{site.x}{kept}"
    shared = ""
    if not site.axis.is_none:  # Paddle names the axes along which the mask varies, and Flax the others.
        site.require_plain()
        shared = f", broadcast_dims={tuple(axis for axis in range(site.x.ndim) if axis not in site.axis.integers)}"
    return f"nnx.Dropout({site.p}{shared})({site.x}, deterministic=not {site.training}, rngs=rngs){kept}"


@spells("layer_norm")
def _layer_norm(site: Site) -> str:
    rank = site.normalized_shape.always(lambda shape: len(shape) if isinstance(shape, list | tuple) else 1)
    text = (
        f"nnx.standardize({site.x}, axis={literal(tuple(range(-rank, 0)) if rank > 1 else -1)}, epsilon={site.epsilon})"
    )
    shaped = f".reshape({site.normalized_shape})" * (rank > 1)
    return text + affine(site.weight, site.bias, suffix=shaped)


def affine(*weights: Argument, suffix: str = "") -> str:
    """What multiplies by the first and adds the second, of those that there are."""
    return "".join(f" {sign} {each}{suffix}" for sign, each in zip("*+", weights) if not each.is_none)


@spells("rms_norm")
def _rms_norm(site: Site) -> str:
    if site.normalized_shape.always(lambda shape: isinstance(shape, list | tuple) and len(shape) > 1):
        raise Unportable("only the last axis has a counterpart")
    x = site.first
    return f"{x} * lax.rsqrt(({x}**2).mean(-1, keepdims=True) + {site.eps})" + affine(site.weight)


@spells("scaled_dot_product_attention")
def _attention(site: Site) -> str:
    if any(site.dropout_p.values) and any(site.training.values):
        return _attention_with_dropout(site)
    site.read.add("training")
    is_bool = any(each.dtype == bool for each in site.attn_mask.tensors)
    options = f"{'mask' if is_bool else 'bias'}={site.attn_mask}, scale={site.scale}, is_causal={site.is_causal}"
    return f"jax.nn.dot_product_attention({site.query}, {site.key}, {site.value}, {options})"


def _attention_with_dropout(site: Site) -> str:
    if any(x.shape[2] != y.shape[2] for x, y in zip(site.query.tensors, site.key.tensors)):
        raise Unportable("dropout inside attention with shared keys has no counterpart")
    is_bool = any(each.dtype == bool for each in site.attn_mask.tensors)
    masks = [f"{site.attn_mask}"] * is_bool
    if site.is_causal.constant:
        masks.append(f"jnp.tri({site.query}.shape[1], {site.key}.shape[1], dtype=bool)")
    options = f"bias={None if is_bool else site.attn_mask}, mask={' & '.join(masks) or None}"
    dropout = f"dropout_rng=rngs.dropout(), dropout_rate={site.dropout_p}, deterministic=not {site.training}"
    operands = f"{site.query}, {site.key}, {site.value}"
    return f"nnx.dot_product_attention({operands}, {options}, broadcast_dropout=False, {dropout})"


@spells("viterbi_decode")
def _viterbi(site: Site) -> str:
    tags = f"include_bos_eos_tag={site.include_bos_eos_tag}"
    operands = f"{site.potentials}, {site.transition_params}, {site.lengths}"
    return f"lax.stop_gradient({site.kernel('_viterbi_all_steps')}({operands}, {tags}))"
