"""What JAX and Flax have no counterpart for. A port gets the text of those that it uses."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import lax

Sizes = Sequence[int]

he_normal = nnx.initializers.variance_scaling(2, "fan_in", "normal")
he_uniform = nnx.initializers.he_uniform()
he_normal_out = nnx.initializers.variance_scaling(2, "fan_out", "normal")
xavier_normal = nnx.initializers.variance_scaling(1, "fan_avg", "normal")
xavier_uniform = nnx.initializers.xavier_uniform()
fan_in_uniform = nnx.initializers.variance_scaling(1 / 3, "fan_in", "uniform")


def uniform_between(low: float, high: float) -> Callable[..., jax.Array]:
    return partial(jax.random.uniform, minval=low, maxval=high)


def normal_between(mean: float, std: float, low: float = -np.inf, high: float = np.inf) -> Callable[..., jax.Array]:
    return lambda *args: (
        mean + std * jax.random.truncated_normal(args[0], (low - mean) / std, (high - mean) / std, *args[1:])
    )


class Buffer(nnx.Variable):
    """An array that is saved but not trained."""


def stored_array(name: str) -> np.ndarray:
    """An array that the Paddle model computed when it was built."""
    with np.load(Path(__file__).with_name("constants.npz")) as arrays:
        return arrays[name]


def freeze(module: nnx.Module, *names: str) -> nnx.Module:
    """The module, with these parameters or all turned into buffers."""
    for _, part in list(nnx.iter_modules(module)):
        for name, value in list(vars(part).items()):
            if isinstance(value, nnx.Param) and (name in names or not names):
                setattr(part, name, Buffer(value[...]))
    return module


def unreached(*where: object) -> jax.Array:
    raise NotImplementedError(f"this never ran while the model was ported: {where[0]}")


class FrozenBatchNorm(nnx.BatchNorm):
    """It uses its running statistics in training too."""

    def __call__(self, x: jax.Array) -> jax.Array:  # type: ignore[override]
        return super().__call__(x, use_running_average=True)


class DownscalingDropout(nnx.Dropout):
    """It scales down in inference, instead of up in training."""

    def __call__(self, x: jax.Array) -> jax.Array:  # type: ignore[override]
        return super().__call__(x) * (1 - self.rate)


class PaddedEmbed(nnx.Embed):
    """The id `padding_idx` gives zeros, and its row is not trained."""

    def __init__(self, num_embeddings: int, features: int, padding_idx: int, **options: object) -> None:
        super().__init__(num_embeddings, features, **options)  # type: ignore[arg-type]
        self.padding_idx = padding_idx

    def __call__(self, ids: jax.Array) -> jax.Array:  # type: ignore[override]
        return super().__call__(ids) * (ids != self.padding_idx)[..., None]


def with_kernel(layer: nnx.Linear, kernel: jax.Array) -> nnx.Linear:
    twin = nnx.clone(layer)
    twin.kernel = nnx.Param(kernel)
    return twin


class WeightNorm(nnx.Module):
    """The layer's kernel gives only directions, whose lengths are trained apart: one for each index of `axis`."""

    def __init__(self, layer: nnx.Linear, axis: int | None) -> None:
        self.layer, self.axes = layer, tuple(each for each in range(layer.kernel.ndim) if each != axis)
        self.lengths = nnx.Param(jnp.linalg.vector_norm(layer.kernel[...], axis=self.axes))

    def __call__(self, x: jax.Array) -> jax.Array:
        kernel = self.layer.kernel[...]
        scale = self.lengths[...] * lax.rsqrt((kernel**2).sum(self.axes) + 1e-12)
        return with_kernel(self.layer, kernel * jnp.expand_dims(scale, self.axes))(x)


class SpectralNorm(nnx.Module):
    """Divides the layer's kernel by its largest singular value, as a matrix with rows along the first of `axes`."""

    def __init__(
        self, layer: nnx.Linear, axes: Sizes, steps: int = 1, epsilon: float = 1e-12, *, rngs: nnx.Rngs
    ) -> None:
        self.layer, self.axes, self.steps, self.epsilon, self.deterministic = layer, axes, steps, epsilon, False
        rows = layer.kernel.shape[axes[0]]
        self.u, self.v = (Buffer(self.unit(rngs.normal((size,)))) for size in (rows, layer.kernel.size // rows))

    def unit(self, vector: jax.Array) -> jax.Array:
        return lax.stop_gradient(vector / jnp.maximum(jnp.linalg.norm(vector), self.epsilon))

    def __call__(self, x: jax.Array) -> jax.Array:
        matrix = self.layer.kernel[...].transpose(self.axes).reshape(self.u.size, -1)
        for _ in range(0 if self.deterministic else self.steps):
            self.v[...] = self.unit(self.u[...] @ matrix)
            self.u[...] = self.unit(matrix @ self.v[...])
        return with_kernel(self.layer, self.layer.kernel[...] / (self.u[...] @ matrix @ self.v[...]))(x)


def batch_norm(
    x: jax.Array,
    means: nnx.Variable,
    variances: nnx.Variable,
    training: bool,
    momentum: float = 0.9,
    epsilon: float = 1e-5,
) -> jax.Array:
    """Standardises the last axis. In training it uses the batch's statistics, and moves the running ones."""
    axes = tuple(range(x.ndim - 1))
    mean, variance = (x.mean(axes), x.var(axes)) if training else (means[...], variances[...])
    if training:
        means[...] = momentum * means[...] + (1 - momentum) * lax.stop_gradient(mean)
        variances[...] = momentum * variances[...] + (1 - momentum) * lax.stop_gradient(variance)
    return (x - mean) * lax.rsqrt(variance + epsilon)


def paddle_cell(kind: type, in_features: int, features: int, rngs: nnx.Rngs) -> nnx.RNNCellBase:
    """A recurrent cell with Paddle's two biases, where Flax trains one."""
    cell = kind(in_features, features, rngs=rngs)
    init = uniform_between(-(features**-0.5), features**-0.5)
    dense = partial(nnx.Linear, out_features=cell.dense_h.out_features, kernel_init=init, bias_init=init, rngs=rngs)
    cell.dense_i, cell.dense_h = dense(in_features), dense(features)
    return cell


class RecurrentCell(nnx.Module):
    """One step. It gives the output and the states, which for an LSTM are (h, c)."""

    def __init__(self, kind: type, in_features: int, features: int, *, rngs: nnx.Rngs) -> None:
        self.cell, self.features = paddle_cell(kind, in_features, features, rngs), features

    def __call__(self, inputs: jax.Array, states: Sequence[jax.Array] | None = None) -> tuple[jax.Array, object]:
        zeros = jnp.zeros((len(inputs), self.features), inputs.dtype)
        if not isinstance(self.cell, nnx.OptimizedLSTMCell):
            return self.cell(zeros if states is None else states, inputs)[::-1]
        (c, h), _ = self.cell((zeros, zeros) if states is None else (states[1], states[0]), inputs)
        return h, (h, c)


class Recurrent(nnx.Module):
    """Layers of `nnx.RNN`. States are [layers * directions, batch, features], and (h, c) for an LSTM."""

    def __init__(
        self,
        kind: type,
        in_features: int,
        features: int,
        num_layers: int = 1,
        directions: int = 1,
        time_major: bool = False,
        rate: float = 0.0,
        *,
        rngs: nnx.Rngs,
    ) -> None:
        self.features, self.directions, self.time_major = features, directions, time_major
        self.dropout = nnx.Dropout(rate, rngs=rngs)
        widths = [in_features] * directions + [features * directions] * (num_layers - 1) * directions
        rnn = partial(nnx.RNN, return_carry=True, keep_order=True, rngs=False)
        cells = [paddle_cell(kind, width, features, rngs) for width in widths]
        self.rnns = nnx.List([rnn(cell, reverse=n % directions == 1) for n, cell in enumerate(cells)])

    def __call__(
        self, inputs: jax.Array, initial_states: object = None, sequence_length: jax.Array | None = None
    ) -> tuple[jax.Array, object]:
        x = inputs.swapaxes(0, 1) if self.time_major else inputs
        is_lstm = isinstance(self.rnns[0].cell, nnx.OptimizedLSTMCell)
        zeros = jnp.zeros((len(self.rnns), len(x), self.features), x.dtype)
        starts = [zeros] * (1 + is_lstm) if initial_states is None else jax.tree.leaves(initial_states)
        ends, outputs = [], []
        for n, rnn in enumerate(self.rnns):
            start = (starts[1][n], starts[0][n]) if is_lstm else starts[0][n]
            end, output = rnn(x, initial_carry=start, seq_lengths=sequence_length)
            ends.append(end[::-1] if is_lstm else end)
            outputs.append(output)
            if len(outputs) == self.directions:
                x, outputs = jnp.concatenate(outputs, axis=-1), []
                x = self.dropout(x) if n + 1 < len(self.rnns) else x
        if sequence_length is not None:
            x = x * (jnp.arange(x.shape[1]) < sequence_length[:, None])[..., None]
        return x.swapaxes(0, 1) if self.time_major else x, jax.tree.map(lambda *each: jnp.stack(each), *ends)


def unroll(
    cell: Callable[..., tuple[jax.Array, object]],
    inputs: jax.Array,
    states: object,
    lengths: jax.Array | None = None,
    time_axis: int = 1,
    reverse: bool = False,
) -> tuple[jax.Array, object]:
    """The outputs and last states of `cell(x, states)`. Past its length, a sample's states stay as they are."""
    old, structure = jax.tree.flatten(states)

    def step(carry: tuple[Callable, list[jax.Array]], x: jax.Array, time: jax.Array) -> tuple[tuple, jax.Array]:
        cell, old = carry
        output, states = cell(x, jax.tree.unflatten(structure, old))
        new = jax.tree.leaves(states)
        if lengths is not None:
            new = jax.tree.map(lambda new, old: jnp.where(time < lengths, new.T, old.T).T, new, old)
        return (cell, new), output

    scan = nnx.scan(step, in_axes=(nnx.Carry, time_axis, 0), out_axes=(nnx.Carry, time_axis), reverse=reverse)
    (_, last), outputs = scan((cell, old), inputs, jnp.arange(inputs.shape[time_axis]))
    return outputs, jax.tree.unflatten(structure, last)


def cross_entropy(
    logs: jax.Array, label: jax.Array, axis: int = -1, ignore_index: int = -100, reduction: str = "mean"
) -> jax.Array:
    """Of log probabilities and class ids. As in Paddle, ignored ids count in the mean if that index is negative."""
    ids = label if label.ndim == logs.ndim else jnp.expand_dims(label, axis)
    kept = ids != ignore_index
    losses = jnp.where(kept, -jnp.take_along_axis(logs, ids * kept, axis), 0).reshape(label.shape)
    if reduction == "mean":
        return losses.sum() / (losses.size if ignore_index < 0 else jnp.maximum(kept.sum(), 1))
    return losses.sum() if reduction == "sum" else losses


def expand_to(x: jax.Array, shape: Sizes) -> jax.Array:
    """A size of -1 stays as it is."""
    return jnp.broadcast_to(x, [x.shape[axis] if size == -1 else size for axis, size in enumerate(shape, -len(shape))])


@jax.tree_util.register_pytree_node_class
class Selection:
    """`x[mask]` as a result of a jitted function, which cannot know its length. It turns into that array outside."""

    def __init__(self, x: jax.Array, mask: jax.Array) -> None:
        self.parts = x, mask

    def tree_flatten(self) -> tuple[tuple[jax.Array, jax.Array], None]:
        return self.parts, None

    @classmethod
    def tree_unflatten(cls, _: None, parts: Sequence[jax.Array]) -> object:
        is_known = all(isinstance(each, jax.Array) and not isinstance(each, jax.core.Tracer) for each in parts)
        # It must be NumPy's: jit would take a JAX array for one of its own outputs.
        return np.asarray(parts[0])[np.broadcast_to(parts[1], parts[0].shape)] if is_known else cls(*parts)


def pool_with_ceiling(
    x: jax.Array, pool: Callable[..., jax.Array], window_shape: Sizes, strides: Sizes, padding: object, **options: bool
) -> jax.Array:
    """Pooling that keeps a last window which reaches past the end."""
    pairs = padding if isinstance(padding, list) else [(0, 0)] * len(strides)
    axes = zip(x.shape[1:], window_shape, strides, pairs, strict=True)
    pairs = [(low, high + (window - size - low - high) % stride) for size, window, stride, (low, high) in axes]
    return pool(x, window_shape, strides, pairs, **options)


def adaptive_pool(x: jax.Array, sizes: Sequence[int | None], reduce: Callable[..., jax.Array] = jnp.mean) -> jax.Array:
    """Pools each spatial axis down to a size, in windows that may overlap."""
    for axis, (old, new) in enumerate(zip(x.shape[1:-1], sizes, strict=True), 1):
        count = new or old
        windows = [lax.slice_in_dim(x, n * old // count, -(-(n + 1) * old // count), axis=axis) for n in range(count)]
        x = jnp.stack([reduce(window, axis) for window in windows], axis)
    return x


def resize_nearest(x: jax.Array, sizes: Sizes = (), scales: Sequence[float] = ()) -> jax.Array:
    """Paddle rounds positions down, where `jax.image.resize` takes the nearest centre."""
    for axis, old in enumerate(x.shape[1:-1]):
        new, step = (int(old * scales[axis]), 1 / scales[axis]) if scales else (sizes[axis], old / sizes[axis])
        x = jnp.take(x, (np.arange(new, dtype="float32") * step).astype(int).clip(max=old - 1), axis + 1)
    return x


def resize_linear(
    x: jax.Array, sizes: Sizes = (), scales: Sequence[float] = (), align_corners: bool = False, half_pixel: bool = True
) -> jax.Array:
    """Linear interpolation along each spatial axis."""
    for axis, old in enumerate(x.shape[1:-1]):
        new, step = (int(old * scales[axis]), 1 / scales[axis]) if scales else (sizes[axis], old / sizes[axis])
        shift = 0.5 * half_pixel * (new > 1)
        at = (
            np.linspace(0, old - 1, new)
            if align_corners
            else ((np.arange(new) + shift) * step - shift).clip(0, old - 1)
        )
        low, high = jnp.take(x, np.floor(at).astype(int), axis + 1), jnp.take(x, np.ceil(at).astype(int), axis + 1)
        x = low + (high - low) * jnp.asarray(at % 1, x.dtype).reshape(-1, *[1] * (x.ndim - axis - 2))
    return x


def pixel_shuffle(x: jax.Array, factor: int) -> jax.Array:
    batch, height, width, _ = x.shape
    x = x.reshape(batch, height, width, -1, factor, factor).transpose(0, 1, 4, 2, 5, 3)
    return x.reshape(batch, height * factor, width * factor, -1)


def pixel_unshuffle(x: jax.Array, factor: int) -> jax.Array:
    batch, height, width, _ = x.shape
    x = x.reshape(batch, height // factor, factor, width // factor, factor, -1).transpose(0, 1, 3, 5, 2, 4)
    return lax.collapse(x, 3)


def conv_transpose(
    x: jax.Array, weight: jax.Array, strides: Sizes, padding: Sequence[Sizes], dilation: Sizes, groups: int = 1
) -> jax.Array:
    """With a weight of [in, out / groups, *window]. `padding` is cut from both ends of each axis of the result."""
    spatial, window = "DHW"[2 - x.ndim :], weight.shape[2:]
    kernel = weight.reshape(groups, -1, *weight.shape[1:]).swapaxes(1, 2).reshape(-1, len(weight) // groups, *window)
    reach = (np.array(window) - 1) * dilation
    edges, formats = (reach[:, None] - padding).tolist(), (f"N{spatial}C", f"OI{spatial}", f"N{spatial}C")
    kernel = jnp.flip(kernel, tuple(range(2, x.ndim)))
    return lax.conv_general_dilated(x, kernel, [1] * len(window), edges, strides, dilation, formats, groups)


def channel_shuffle(x: jax.Array, groups: int) -> jax.Array:
    return x.reshape(*x.shape[:-1], groups, -1).mT.reshape(x.shape)


def affine_grid(theta: jax.Array, sizes: Sizes, align_corners: bool = True) -> jax.Array:
    """For each output pixel, the (x, y) in [-1, 1] that it is sampled at."""
    axes = [np.linspace(-1, 1, size) * (1 if align_corners else 1 - 1 / size) for size in sizes]
    points = np.stack([*np.meshgrid(*axes, indexing="ij")[::-1], np.ones(sizes)], axis=-1)
    return jnp.einsum("...k,njk->n...j", points.astype(theta.dtype), theta)


def grid_sample(x: jax.Array, grid: jax.Array, mode: str = "constant", align_corners: bool = True) -> jax.Array:
    """Bilinear samples of images at `grid`'s (x, y) in [-1, 1]."""
    sizes = np.array(x.shape[1:3])
    points = (grid[..., ::-1] + 1) / 2 * (sizes - align_corners) - (0 if align_corners else 0.5)
    sample = partial(jax.scipy.ndimage.map_coordinates, order=1, mode=mode)
    return jax.vmap(jax.vmap(sample, (-1, None), -1))(x, jnp.unstack(points, axis=-1))
