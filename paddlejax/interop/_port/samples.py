"""Inputs to port a model on, and the runs that show all of its branches."""

from __future__ import annotations

import ast
import contextlib
import functools
import itertools
from collections.abc import Iterator, Mapping, Sequence

import jax
import numpy as np

from paddlejax._builder.spec import InputSpec
from paddlejax._core.errors import InvalidArgument
from paddlejax._eager.dtypes import numpy_dtype
from paddlejax._eager.modes import grad_mode, modes
from paddlejax._eager.tensor import Tensor
from paddlejax.interop._pairing import values_of
from paddlejax.interop._port.observing import Observer
from paddlejax.interop._port.values import as_plain
from paddlejax.interop._pure import Functional
from paddlejax.nn.layer.layers import Layer
from paddlejax.tensor import to_tensor

Sample = Sequence[object]  # The model's arguments, with NumPy arrays.
Sizes = tuple[int, Sequence[int], Sequence[int]]
# For free axes: the batch, lengths, and the sides of images. The first two that the model accepts are used.
_SIZES: Sequence[Sizes] = (
    *((3, (7,), (64, 96)), (2, (12,), (96, 64))),
    *((3, (16,), (64, 64)), (2, (32,), (128, 128))),
    *((3, (4,), (32, 32)), (2, (128,), (224, 224))),
    *((1, (7,), (64, 96)), (1, (1,), (256, 256))),
)
_AWKWARD_SIZES: Sequence[Sizes] = ((2, (37,), (75, 53)), (1, (1,), (224, 224)))  # They reach the code that pads.
_MOST_FORCED_RUNS = 32


@contextlib.contextmanager
def undone(layer: Layer, training: bool) -> Iterator[None]:
    """The layer in this mode, with each random draw the same as the first. All that changes in it is then put back."""
    functional = Functional(layer)
    tensors = [(each, each._value()) for each in (*functional._params.values(), *functional._buffers.values())]
    seed = modes.seed
    try:
        with functional._kept(), grad_mode(True):
            modes.seed = 1
            layer.train() if training else layer.eval()
            yield
    finally:
        modes.seed = seed
        for tensor, lazy in tensors:
            if tensor._lazy is not lazy:
                tensor._store(lazy)


def tensors_of(sample: Sample) -> list[object]:
    return list(jax.tree.map(lambda x: to_tensor(x) if isinstance(x, np.ndarray) else x, sample))


def arrays_of(result: object) -> list[np.ndarray]:
    """The arrays in what a model or a port gave. A dict's come in the order of its keys."""
    if isinstance(result := as_plain(result), Mapping | list | tuple):
        items = [result[key] for key in sorted(result)] if isinstance(result, Mapping) else result
        return [array for each in items for array in arrays_of(each)]
    return (
        [values_of(result)]
        if isinstance(result, Tensor)
        else [np.asarray(result)] * isinstance(result, jax.Array | np.ndarray)
    )


def samples_for(
    layer: Layer, specs: Sequence[object] | None, example: Sequence[object] | None, table: Sequence[Sizes] = _SIZES
) -> list[Sample]:
    """The example, and random inputs of up to two sizes from the `table` that the model accepts."""
    is_array = Tensor | np.ndarray | jax.Array
    given = jax.tree.map(lambda x: arrays_of(x)[0] if isinstance(x, is_array) else x, list(example or ()))
    samples: list[Sample] = [given] if example is not None else []
    if specs is None:
        if example is None:
            raise InvalidArgument("a port needs input_spec or example")
        return samples
    specs = jax.tree.map(lambda x: InputSpec.from_tensor(x) if isinstance(x, Tensor) else x, list(specs))
    rng, errors, shapes = np.random.default_rng(0), [], []
    for number, sizes in enumerate(table):
        for is_binary in False, True:
            draw = functools.partial(_random, sizes=sizes, sign=(-1) ** number, is_binary=is_binary, rng=rng)
            sample = jax.tree.map(draw, specs)
            if (shape := _shapes(sample)) in shapes:
                break
            try:
                with undone(layer, False):
                    if all(np.isfinite(each).all() for each in arrays_of(layer(*tensors_of(sample)))) or is_binary:
                        samples.append(sample)
                        shapes.append(shape)
                        break
            except Exception as error:
                errors.append(error)
        if len(shapes) == 2:
            break
    if not samples:
        raise InvalidArgument(f"the model refuses random inputs, so give an example: {errors[0]}") from errors[0]
    return samples


def awkward_samples(
    layer: Layer, specs: Sequence[object] | None, known: Sequence[Sample], trains: bool
) -> list[Sample]:
    """Inputs of other sizes than those `known`, which may reach more of the model's code."""
    try:
        samples = [
            each for each in samples_for(layer, specs, None, _AWKWARD_SIZES) if _shapes(each) not in map(_shapes, known)
        ]
    except InvalidArgument:
        return []
    return [each for each in samples if not (trains and failure_in_training(layer, each))]


def failure_in_training(layer: Layer, sample: Sample) -> Exception | None:
    try:
        with undone(layer, True):
            arrays_of(layer(*tensors_of(sample)))
    except Exception as error:
        return error
    return None


def _shapes(sample: Sample) -> list[object]:
    return [getattr(each, "shape", None) for each in jax.tree.leaves(sample)]


def _random(spec: object, sizes: Sizes, sign: int, is_binary: bool, rng: np.random.Generator) -> object:
    if not isinstance(spec, InputSpec):
        return spec
    batch, lengths, sides = sizes
    others = sides if len(spec.shape) > 3 else lengths
    shape = [n if n >= 0 else others[axis % len(others)] if axis else batch for axis, n in enumerate(spec.shape)]
    dtype = numpy_dtype(spec.dtype)
    if dtype.kind not in "biu":
        return np.asarray(rng.random(shape) if is_binary else rng.normal(0.3 * sign, 1, shape)).astype(dtype)
    # Often ids, and if it is a vector often lengths, of which one is the longest.
    top = 1 if is_binary or dtype.kind == "b" else lengths[0]
    values = np.asarray(rng.integers(int(len(shape) < 2 and dtype.kind != "b"), top + 1, shape))
    values.flat[:1] = top
    return values.astype(dtype)


def observed(layer: Layer, samples: Sequence[Sample], trains: bool) -> Observer:
    """Runs in eval mode and, if it `trains`, in training mode; and again for each branch on a tensor that none took."""
    with undone(layer, False):
        expected = arrays_of(layer(*tensors_of(samples[0])))
    with contextlib.suppress(Exception), undone(layer, False):
        outputs = arrays_of(Observer(layer, True).run(tensors_of(samples[0])))
        plain_shapes = len(outputs) == len(expected) and all(x.shape == y.shape for x, y in zip(outputs, expected))
        expected = expected if not plain_shapes else []
    observer, taken = Observer(layer, plain_shapes=not expected), set[tuple[ast.AST, bool]]()
    trainings = [False, True] if trains else [False]
    runs = [(sample, training, dict[ast.AST, bool]()) for training in trainings for sample in samples]
    for sample, training, forced in itertools.islice(runs, len(runs) + _MOST_FORCED_RUNS):
        if forced and next(reversed(forced.items())) in taken:
            continue
        with undone(layer, training), contextlib.suppress(*[Exception] * bool(forced)):
            observer.run(tensors_of(sample), forced)
        new, taken = observer.choices - taken, taken | observer.choices
        runs += [(sample, training, forced | {node: not truth}) for node, truth in new if node not in forced]
    return observer
