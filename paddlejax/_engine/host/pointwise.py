"""One trace of an elementwise function for every shape, and one executable once it has seen enough elements."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Sequence

import jax
import numpy as np

from paddlejax._core import settings
from paddlejax._core.lru import Lru
from paddlejax._engine import devices
from paddlejax._engine.arrays import ArrayType, Nest
from paddlejax._engine.host import primitives
from paddlejax._engine.jaxprs import ELEMENTWISE, Equation, trace_flat
from paddlejax._engine.xla import lowering, report
from paddlejax._engine.xla.disk_cache import Compiled

CHUNK = 1 << 16  # Elements in one call of the executable.
_WORTH_COMPILING = 1 << 24  # Elements times primitives. NumPy takes about as long over them as compiling does.
_FEW_PRIMITIVES = 3  # NumPy is as fast on so few as XLA is with its copies.
_known: Lru[Hashable, Pointwise] = Lru(1024)


class Pointwise:
    """Traced on single numbers, so that NumPy's broadcasting does the rest. Use it inside `paddle_semantics`."""

    def __init__(self, name: str, function: Callable[..., object], types: Sequence[ArrayType]) -> None:
        self._name, self._function, self._work = name, function, 0
        self._code: jax.stages.Compiled | None = None
        self._flat = trace_flat(function, *[jax.ShapeDtypeStruct((), dtype) for _, dtype in types])
        self.is_possible = all(self._is_elementwise(step) for step in self._flat.equations)

    def _is_elementwise(self, step: Equation) -> bool:
        if step.primitive.name == "bitcast_convert_type":  # To a narrower type, it adds an axis.
            return not self._flat.types[step.results[0]].shape
        return step.primitive.name in ELEMENTWISE

    def __call__(self, arrays: Sequence[np.ndarray]) -> Sequence[Nest]:
        """Each array has one common shape, or is 0-D."""
        return jax.tree.unflatten(self._flat.structure, self._outputs(arrays))

    def _outputs(self, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        model, length = max(arrays, key=np.ndim), len(self._flat.equations)
        if model.size >= CHUNK and length > _FEW_PRIMITIVES and settings.engine() == "auto":
            self._work += model.size * length
            if self._work >= _WORTH_COMPILING and devices.current().platform == "cpu":
                return [each.reshape(model.shape) for each in self._in_chunks(arrays, model.size)]
        results = primitives.evaluate(self._flat, arrays)
        return [each if each.shape == model.shape else np.full(model.shape, each) for each in results]

    def _in_chunks(self, arrays: Sequence[np.ndarray], size: int) -> list[np.ndarray]:
        code = self._code = self._code or self._compile(arrays)
        arrays = [each.reshape(-1) if each.ndim else each for each in arrays]
        results = [np.empty(size, self._flat.types[slot].dtype) for slot in self._flat.outputs]
        parts = [slice(start, start + CHUNK) for start in [*range(0, size - CHUNK, CHUNK), size - CHUNK]]
        pending = [code(*[each[part] if each.ndim else each for each in arrays]) for part in parts]
        for part, pieces in zip(parts, pending):
            for result, piece in zip(results, jax.tree.leaves(pieces)):
                result[part] = devices.to_host(piece)
        return results

    def _compile(self, arrays: Sequence[np.ndarray]) -> jax.stages.Compiled:
        device = devices.current()
        types = [jax.ShapeDtypeStruct((CHUNK,) if each.ndim else (), each.dtype) for each in arrays]
        flat = trace_flat(self._function, *types)

        def compile() -> Compiled:
            lower = functools.partial(lowering.lower, target := lowering.Target(device))
            return Compiled(lowering.compile_for(target, lambda *arrays: flat.run(arrays, lower), types))

        return report.build(
            None, [device], compile, f"{self._name} for any shape", report.reason("it met many elements", (), ())
        ).code


def find(name: str, function: Callable[..., object], family: Hashable, types: Sequence[ArrayType]) -> Pointwise | None:
    """The one for `function`, which `family` identifies, unless it is not purely elementwise."""
    key = family, tuple([(bool(shape), dtype) for shape, dtype in types])
    found = _known.get(key) or _known.put(key, Pointwise(name, function, types))
    return found if found.is_possible else None
