"""From primitives to machine code: each in its fastest form for the device, with the precision that was asked for."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import cast

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core

from paddlejax._core import flags
from paddlejax._engine import devices
from paddlejax._engine.arrays import Array, Cropped, Shape
from paddlejax._engine.jax_compat import bind
from paddlejax._engine.jaxprs import Equation, FlatJaxpr, Results, flatten
from paddlejax._engine.xla import cpu_rewrites, exactness

_BODIES = {"scan": ["jaxpr"], "while": ["cond_jaxpr", "body_jaxpr"], "cond": ["branches"]}
_TF32_FLAGS = {"dot_general": "cublas_allow_tf32", "conv_general_dilated": "cudnn_allow_tf32"}


def lower(device: jax.Device, equation: Equation, *operands: Array) -> Results:
    """Apply a primitive, in its fastest form for the device."""
    result = cpu_rewrites.rewritten(equation, operands) if devices.platform(device) == "cpu" else NotImplemented
    return _as_promised(device, equation, *operands) if result is NotImplemented else result


def run_unchanged(device: jax.Device, flat: FlatJaxpr, inputs: Sequence[Array]) -> list[Array]:
    """The primitives in their own forms, which a loop and a mesh do better with."""
    return flat.run(inputs, functools.partial(_as_promised, device))


def _as_promised(device: jax.Device, equation: Equation, *operands: Array) -> Results:
    """Apply a primitive with true division and the precision that the flags ask for, in its loops and branches too."""
    name, params = equation.primitive.name, equation.params
    if (flag := _TF32_FLAGS.get(name)) and devices.locate(device)[0] == "gpu":
        precision = jax.lax.Precision.HIGH if getattr(flags.gpu, flag) else jax.lax.Precision.HIGHEST
        params = {**params, "precision": (precision, precision)}
    elif name == "div" and jnp.issubdtype((dtype := jnp.result_type(*operands)), jnp.floating):
        x, y = (jax.lax.convert_element_type(each, dtype) for each in operands)
        operands = x, exactness.divisor(x, y)
    elif name == "conv_general_dilated" and devices.platform(device) == "cpu":
        operands, params = exactness.cropped_first(operands[0], operands[1], params)
    elif name in _BODIES:
        bodies = {each: params[each] for each in _BODIES[name]}
        params = params | jax.tree.map(functools.partial(_body_as_promised, device), bodies)
    return bind(equation.primitive, params, *operands)


def _body_as_promised(device: jax.Device, body: core.ClosedJaxpr) -> core.ClosedJaxpr:
    return jax.make_jaxpr(lambda *inputs: run_unchanged(device, flatten(body), inputs))(*body.in_avals)


def compile_for(
    device: jax.Device,
    function: Callable[..., object],
    types: Sequence[object],
    donate: Sequence[int] = (),
    cpu_options: Mapping[str, object] | None = None,
) -> jax.stages.Compiled:
    """`function` as an executable. Arguments whose types name no devices are on this one."""
    options: dict[str, object] = {}
    if flags.gpu.cudnn_deterministic and devices.locate(device)[0] == "gpu":
        options = {"xla_gpu_deterministic_ops": True}
    elif devices.platform(device) == "cpu":
        options = {**cpu_rewrites.COMPILER_OPTIONS, **(cpu_options or {})}
    here = jax.sharding.make_single_device_sharding(device)
    placed = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=x.sharding or here), types)
    with jax.default_device(device):
        return jax.jit(function, donate_argnums=donate).lower(*placed).compile(cast(dict[str, bool | str], options))


def resized(array: Cropped, shape: Shape) -> jax.Array:
    """Its buffer, cut or padded to this shape where it lies."""
    x = array.buffer
    return x if x.shape == shape else _resizer(devices.holder(x), x.shape, x.dtype, shape)(x)


@functools.lru_cache(256)
def _resizer(device: jax.Device, old: Shape, dtype: np.dtype, new: Shape) -> jax.stages.Compiled:
    config = [(0, after - before, 0) for before, after in zip(old, new)]
    return compile_for(
        device, lambda x: jax.lax.pad(x, np.zeros((), dtype), config), [jax.ShapeDtypeStruct(old, dtype)]
    )
