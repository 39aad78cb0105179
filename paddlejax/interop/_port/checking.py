"""Runs a port beside the Layer that it came from."""

from __future__ import annotations

import functools
import itertools
import math
import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from paddlejax import tensor as T
from paddlejax._eager.tensor import Tensor
from paddlejax.autograd import grad
from paddlejax.interop._pairing import part_at, values_of
from paddlejax.interop._port.observing import Observer
from paddlejax.interop._port.samples import Sample, arrays_of, tensors_of, undone
from paddlejax.interop._port.terms import is_trained
from paddlejax.interop._port.trees import first_line
from paddlejax.interop._port.values import as_plain
from paddlejax.interop._port.writing import Draft
from paddlejax.nn.layer.layers import Layer

_STEPS = 3
_STEP_SIZE = 1e-4  # As a share of the weights' length.
_SHAKE = 1e-6  # What this share of noise in the weights does to a result is put down to rounding.
_GRADIENT_TOLERANCE = 2e-2


class _Step(NamedTuple):
    """A run's outputs, a random weight for each of their elements, and the gradients of the weighted sum."""

    outputs: list[np.ndarray]
    seeds: list[np.ndarray]
    gradients: list[np.ndarray]


class _Noise(NamedTuple):
    """How far rounding alone moves each output and each gradient."""

    outputs: Sequence[float] = ()
    gradients: Sequence[float] = ()


class _KeepingDropout(nnx.Dropout):
    def __call__(self, inputs: jax.Array, **options: object) -> jax.Array:
        return inputs


def _keeping_attention(
    *operands: jax.Array, bias: jax.Array | None = None, mask: jax.Array | None = None, **_: object
) -> jax.Array:
    query, key, value = operands
    return nnx.dot_product_attention(query, key, value, bias, mask)


class _PaddleDraws(nnx.Module):
    """Stands for `nnx.Rngs`, and gives what Paddle draws in `undone`."""

    def uniform(
        self, shape: Sequence[int], minval: float = 0.0, maxval: float = 1.0, dtype: object = None
    ) -> np.ndarray:
        return values_of(T.uniform(list(shape), min=minval, max=maxval))

    def normal(self, shape: Sequence[int], dtype: object = None) -> np.ndarray:
        return values_of(T.randn(list(shape)))

    def randint(self, shape: Sequence[int], minval: int, maxval: int, dtype: object = None) -> np.ndarray:
        return values_of(T.randint(minval, maxval, list(shape)))

    def dropout(self) -> jax.Array:
        return jax.random.key(0)


class Trial:
    """Dropout keeps everything on both sides, and other random numbers are Paddle's."""

    def __init__(self, draft: Draft, file: str, tolerance: float) -> None:
        self.draft, self.layer, self.tolerance = draft, draft.context.observer.root, tolerance
        self.scope: dict[str, object] = {"__name__": "model", "__file__": file}
        text = draft.text
        for name, keeping in ("nnx.Dropout", _KeepingDropout), ("nnx.dot_product_attention", _keeping_attention):
            text, self.scope[keeping.__name__] = re.sub(rf"\b{name}\b", keeping.__name__, text), keeping
        exec(compile(text, file, "exec", dont_inherit=True), self.scope)
        self.places = draft.constructors.places
        self._outline = nnx.eval_shape(lambda: eval(draft.construction, self.scope))

    def module(self) -> nnx.Module:
        """With the Layer's weights."""
        module = nnx.clone(self._outline)
        for tensor, (path, convert) in self.places:
            variable, array = part_at(module, path), convert(values_of(tensor))
            dtype = jax.dtypes.canonicalize_dtype(tensor._dtype)
            assert variable.shape == array.shape, f"{path} has shape {variable.shape}, and not {array.shape}"
            variable.set_value(jax.device_put(array.astype(dtype)))
        for number, (_, each) in enumerate(nnx.iter_graph(module)):
            if isinstance(each, nnx.RngState):
                each.set_value(jax.random.key(number) if isinstance(each, nnx.RngKey) else jnp.zeros((), "uint32"))
        return cast(nnx.Module, module)

    def _ready(self, training: bool) -> Callable[..., object]:
        module = self.module()
        for _, part in list(nnx.iter_modules(module)):
            if isinstance(getattr(part, "rngs", None), nnx.Rngs):
                vars(part)["rngs"] = _PaddleDraws()
        module.train() if training else module.eval()
        return cast("Callable[..., object]", module)

    def _paddle(self, sample: Sample, observer: Observer | None = None) -> object:
        return (observer or Observer(self.layer, self.draft.context.observer.plain_shapes)).run(tensors_of(sample))

    def difference_in_outputs(self, samples: Sequence[Sample], is_jitted: bool) -> str | None:
        """In eval mode."""
        module = self._ready(False)
        for sample in samples:
            with undone(self.layer, False):
                observer = Observer(self.layer, False)
                expected = arrays_of(self._paddle(sample, observer))
                if not observer.has_dropped:  # So the Layer can speak for itself, with no observer in it.
                    expected = arrays_of(self.layer(*tensors_of(sample)))
                try:
                    outputs = arrays_of(_jitted(sample)(module) if is_jitted else _called(module, sample))
                except Exception as error:
                    return first_line(error)
            if fault := self._difference(outputs, expected):
                with undone(self.layer, False):
                    self._shake()
                    if self._difference(outputs, expected, _gaps(arrays_of(self._paddle(sample)), expected)):
                        return fault
        return None

    def _shake(self) -> None:
        rng = np.random.default_rng(0)
        for each in filter(is_trained, self.layer.parameters()):
            each.set_value(
                T.to_tensor(values_of(each) * (1 + _SHAKE * rng.standard_normal(each.shape, "float32")), each.dtype)
            )

    def _difference(
        self, outputs: Sequence[np.ndarray], expected: Sequence[np.ndarray], noise: Sequence[float] = ()
    ) -> str | None:
        if [each.shape for each in outputs] != [each.shape for each in expected]:
            return f"it gives shapes {[each.shape for each in outputs]}, and not {[each.shape for each in expected]}"
        for got, wanted, gap in zip(outputs, expected, noise or itertools.repeat(0)):
            got, wanted = got.astype(complex), wanted.astype(complex)
            usual = np.abs(wanted[np.abs(wanted) < 1e30])  # Masks hold the lowest float.
            limit = self.tolerance * usual.max(initial=1e-3) + 10 * gap
            if not np.allclose(got, wanted, rtol=self.tolerance, atol=limit, equal_nan=True):
                return f"its result is off by {np.abs(got - wanted).max():.2g}"
        return None

    def culprits(self, sample: Sample, training: bool) -> dict[int, str]:
        """The layers whose own code is wrong. Each gives its caller Paddle's result, so a fault goes no further."""
        results: dict[int, list[object]] = defaultdict(list)
        observer, module, faults = (
            Observer(self.layer, self.draft.context.observer.plain_shapes),
            self._ready(training),
            {},
        )
        observer.on_return = lambda layer, result: results[id(layer)].append(_copied(result))

        def checked(layer: Layer, call: Callable[..., object], *args: object, **kwargs: object) -> object:
            if any(isinstance(each, jax.core.Tracer) for each in jax.tree.leaves((args, kwargs))):
                return call(*args, **kwargs)  # Inside `scan` or `cond`, it is checked as a part of its caller.
            seen = self.draft.context.observer.visits[id(layer)][0].result
            wanted = results[id(layer)].pop(0)
            wanted = wanted if layer is self.layer else self._laid_out(wanted, seen)
            try:
                fault = self._difference(arrays_of(_settled(call(*args, **kwargs))), arrays_of(wanted))
            except NotImplementedError:
                fault = None
            except Exception as error:
                fault = first_line(error)
            faults.update({id(layer): f"its translation is wrong: {fault}"} if fault else {})
            return wanted

        for layer, path in self.draft.constructors.modules.values():
            if id(layer) in self.draft.context.observer.visits:
                part = part_at(module, path)
                call = functools.partial(checked, layer, functools.partial(type(part).__call__, part))
                kind = type(type(part).__name__, (type(part),), {"__call__": staticmethod(call)})
                object.__setattr__(part, "__class__", kind)
        with undone(self.layer, training):
            self._paddle(sample, observer)
            _called(module, sample)
        return faults

    def _laid_out(self, value: object, seen: object) -> object:
        if isinstance(value, dict) and isinstance(seen, dict):
            return {key: self._laid_out(each, seen.get(key)) for key, each in value.items()}
        if isinstance(value, list | tuple) and isinstance(seen, list | tuple) and seen:
            return type(value)(
                self._laid_out(each, seen[min(place, len(seen) - 1)]) for place, each in enumerate(value)
            )
        is_last = isinstance(value, jax.Array) and value.ndim > 2 and self.draft.context.layouts.is_last(seen)
        return jnp.moveaxis(cast(jax.Array, value), 1, -1) if is_last else value

    def difference_in_training(self, sample: Sample, training: bool, is_jitted: bool) -> str | None:
        """In the gradients and running statistics of a few steps, which both sides take with Paddle's weights."""
        module = self._ready(training)
        step = _gradient_step(sample, nnx.jit if is_jitted else lambda function: function)
        trained = [(tensor, place) for tensor, place in self.places if is_trained(tensor)]
        others = [(tensor, place) for tensor, place in self.places if not is_trained(tensor)]
        weights, noise, latest = [tensor for tensor, _ in trained], _Noise(), _successors(self.layer)
        with undone(self.layer, training):
            for _ in range(_STEPS if trained else 0):
                before = [latest(tensor)._value() for tensor, _ in others]
                expected = self._paddle_step(sample, weights)
                try:
                    outputs, state = step(module, expected.seeds)
                except Exception as error:
                    return first_line(error)
                found = {".".join(map(str, path)): np.asarray(x.get_value()) for path, x in nnx.to_flat_state(state)}
                compare = functools.partial(self._difference_in_step, arrays_of(outputs), found, expected)
                if compare(noise):  # Measuring the noise costs a step, so it waits until there is something to explain.
                    with undone(self.layer, training):
                        for (tensor, _), lazy in zip(others, before):
                            latest(tensor)._store(lazy)
                        noise = self._noise(sample, weights, expected)
                    if fault := compare(noise):
                        return fault
                for tensor, (path, convert) in others:
                    now = convert(values_of(latest(tensor)))
                    if self._difference([np.asarray(part_at(module, path).get_value())], [now]):
                        return f"{path} changes in another way"
                arrays = [values_of(each) for each in weights]
                rate = _STEP_SIZE * _length(arrays) / (_length(expected.gradients) or 1)
                for (tensor, (path, convert)), array, gradient in zip(trained, arrays, expected.gradients):
                    tensor.set_value(T.to_tensor(array - np.nan_to_num(rate * gradient), tensor.dtype))
                    variable = part_at(module, path)
                    variable.set_value(jax.device_put(convert(values_of(tensor)).astype(variable.dtype)))
        return None

    def _noise(self, sample: Sample, weights: list[Tensor], expected: _Step) -> _Noise:
        self._shake()
        shaken = self._paddle_step(sample, weights)
        lengths = [_length([x - y]) for x, y in zip(shaken.gradients, expected.gradients)]
        return _Noise(_gaps(shaken.outputs, expected.outputs), lengths)

    def _difference_in_step(
        self, outputs: Sequence[np.ndarray], gradients: Mapping[str, np.ndarray], expected: _Step, noise: _Noise
    ) -> str | None:
        if fault := self._difference(outputs, expected.outputs, noise.outputs):
            return fault
        places, length = [place for tensor, place in self.places if is_trained(tensor)], _length(expected.gradients)
        for (path, convert), wanted, gap in zip(places, expected.gradients, noise.gradients or itertools.repeat(0)):
            limit = _GRADIENT_TOLERANCE * _length([wanted]) + 10 * gap + 1e-4 * length
            if path not in gradients:
                return f"{path} is not a weight of its own"
            error = _length([gradients[path] - convert(wanted)])
            if error > max(limit, self.tolerance * length) or (np.isnan(error) and np.isfinite(length)):
                return f"the gradient of {path} differs"
        return None

    def _paddle_step(self, sample: Sample, weights: list[Tensor]) -> _Step:
        outputs, rng = _tensors_in(self._paddle(sample)), np.random.default_rng(0)
        seeds = [np.asarray(rng.standard_normal(each.shape), "float32") for each in outputs]
        terms = [
            (x.astype("float32") * T.to_tensor(seed)).sum() for x, seed in zip(outputs, seeds) if not x.stop_gradient
        ]
        gradients = grad(T.add_n(terms), weights, allow_unused=True) if terms else [None] * len(weights)
        arrays = [
            np.zeros(x._shape, "float32") if each is None else values_of(each) for x, each in zip(weights, gradients)
        ]
        return _Step(arrays_of(outputs), seeds, arrays)


def _tensors_in(result: object) -> list[Tensor]:
    if isinstance(result := as_plain(result), Mapping | list | tuple):
        items = [result[key] for key in sorted(result)] if isinstance(result, Mapping) else result
        return [tensor for each in items for tensor in _tensors_in(each)]
    return [result] if isinstance(result, Tensor) else []


def _copied(result: object) -> object:
    if isinstance(result := as_plain(result), Mapping):
        return {key: _copied(each) for key, each in result.items()}
    if isinstance(result, list | tuple):
        return (list if isinstance(result, list) else tuple)(map(_copied, result))
    return jnp.asarray(values_of(result)) if isinstance(result, Tensor) else result


def _settled(result: object) -> object:
    """A `Selection` becomes its array."""
    return jax.tree.map(lambda x: x, result)


def _called(module: Callable[..., object], sample: Sample) -> object:
    return _settled(module(*jax.tree.map(lambda x: jnp.asarray(x) if isinstance(x, np.ndarray) else x, sample)))


def _with_arrays(sample: Sample) -> tuple[list[np.ndarray], Callable[[Sequence[jax.Array]], Sample]]:
    """A sample's arrays, and what puts others in their places. Its other arguments are not traced."""
    leaves, structure = jax.tree.flatten(list(sample))

    def filled(arrays: Sequence[jax.Array]) -> Sample:
        given = iter(arrays)
        return cast(
            Sample, jax.tree.unflatten(structure, [next(given) if isinstance(x, np.ndarray) else x for x in leaves])
        )

    return [each for each in leaves if isinstance(each, np.ndarray)], filled


def _jitted(sample: Sample) -> Callable[[object], object]:
    arrays, filled = _with_arrays(sample)
    return lambda module: nnx.jit(lambda module, arrays: module(*filled(arrays)))(module, arrays)


def _gradient_step(
    sample: Sample, jit: Callable[[Callable[..., object]], Callable[..., object]]
) -> Callable[[object, Sequence[np.ndarray]], tuple[object, nnx.State]]:
    arrays, filled = _with_arrays(sample)

    def loss(module: Callable[..., object], arrays: Sequence[jax.Array], seeds: Sequence[jax.Array]) -> object:
        outputs = module(*filled(arrays))
        leaves = jax.tree.leaves(outputs, is_leaf=lambda each: hasattr(each, "parts"))
        parts = [each for each in leaves if hasattr(each, "parts") or hasattr(each, "dtype")]
        total = jnp.float32(0)
        for part, seed in zip(parts, seeds, strict=True):
            if hasattr(part, "parts"):  # A Selection.
                x, mask = part.parts[0].ravel(), jnp.broadcast_to(part.parts[1], part.parts[0].shape).ravel()
                part = x[jnp.nonzero(mask, size=len(seed))]
            total += (part * seed).sum()
        return total, outputs

    run = jit(nnx.grad(loss, has_aux=True))
    return lambda module, seeds: cast("tuple[nnx.State, object]", run(module, [*map(jnp.asarray, arrays)], seeds))[::-1]


def _length(arrays: Sequence[np.ndarray]) -> float:
    flat = [(each if each.dtype == "float32" else np.abs(each).astype(float)).ravel("K") for each in arrays]
    return math.sqrt(sum(float(np.einsum("i,i", each, each)) for each in flat))


def _gaps(these: Sequence[np.ndarray], those: Sequence[np.ndarray]) -> list[float]:
    """The largest difference within each pair. A pair of two shapes has no noise to show."""
    gaps = [np.abs(x.astype(complex) - y) if x.shape == y.shape else 0 for x, y in zip(these, those)]
    return [np.max(np.nan_to_num(each), initial=0) for each in gaps]


def _successors(root: Layer) -> Callable[[Tensor], Tensor]:
    """Gives the tensor that is later found where one is now, since `forward` may assign another to its attribute."""
    layers = root.sublayers(include_self=True)
    homes = {id(x): (layer, name) for layer in layers for name, x in [*vars(layer).items(), *layer._buffers.items()]}
    return lambda tensor: getattr(*homes[id(tensor)]) if id(tensor) in homes else tensor
