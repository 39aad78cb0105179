"""From primitives to machine code: each in its fastest form for the device, with the precision that was asked for."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core
from jax.lax import DotAlgorithmPreset, Precision

from paddlejax._core.flags import Numerics
from paddlejax._engine import devices
from paddlejax._engine.arrays import Array, Cropped, Shape
from paddlejax._engine.jax_compat import bind, scan_counts
from paddlejax._engine.jaxprs import Equation, FlatJaxpr, Results, flatten
from paddlejax._engine.xla import cpu_choices, cpu_rewrites, exactness, narrow, scans, teams

_BODIES = {"scan": ["jaxpr"], "while": ["cond_jaxpr", "body_jaxpr"], "cond": ["branches"]}
_TF32_FLAGS = {"dot_general": "cublas_allow_tf32", "conv_general_dilated": "cudnn_allow_tf32"}


class Target(NamedTuple):
    """Where a graph runs, how exactly, and how its inputs come."""

    device: jax.Device
    numerics: Numerics = Numerics()
    numbers: tuple[int, ...] = ()  # The inputs that are Python numbers. Each transfer costs, so they travel together.
    shardings: tuple[jax.NamedSharding, ...] = ()  # On a mesh: each input's, and then the replicated one.
    pads: bool = False  # Whether sizes that depend on data are traced too, which gives Padded outputs.
    team: teams.Team | None = None  # The ranks of the graph's collectives.

    @property
    def devices(self) -> list[jax.Device]:
        """All that it runs on."""
        several = self.shardings[-1] if self.shardings else self.team
        return list(several.mesh.devices.flat) if several else [self.device]

    def home(self, index: int = -1) -> jax.Device | jax.sharding.Sharding:
        """Where an input belongs, or any other array."""
        return self.shardings[index] if self.shardings else self.device


def lower(target: Target, equation: Equation, *operands: Array) -> Results:
    """Apply a primitive, in its fastest form for the device."""
    result = narrow.rewritten(equation, operands, is_cpu := devices.platform(target.device) == "cpu")
    if is_cpu and equation.primitive.name == "scan" and equation.params["length"]:
        return _scan_on_cpu(target, equation, operands)
    if result is NotImplemented and is_cpu:
        result = cpu_rewrites.rewritten(equation, operands)
    return _as_promised(target, equation, *operands) if result is NotImplemented else result


def _scan_on_cpu(target: Target, equation: Equation, operands: Sequence[Array]) -> Results:
    p, counts = equation.params, scan_counts(equation.params)
    stacks = [jnp.zeros((p["length"], *each.shape), each.dtype) for each in p["jaxpr"].out_avals[counts[1] :]]
    body = cast(Callable[[scans.Arrays], scans.Arrays], functools.partial(run_unchanged, target, flatten(p["jaxpr"])))
    return scans.as_loop(body, list(map(jnp.asarray, operands)), counts, stacks, p["length"], p["reverse"], is_cpu=True)


def run_unchanged(target: Target, flat: FlatJaxpr, inputs: Sequence[Array]) -> list[Array]:
    """The primitives in their own forms, which a loop and a mesh do better with."""
    return flat.run(inputs, functools.partial(_as_promised, target))


def _as_promised(target: Target, equation: Equation, *operands: Array) -> Results:
    """Apply a primitive with true division and the precision that was asked for, in its loops and branches too."""
    name, params, device = equation.primitive.name, equation.params, target.device
    if name == "collective":
        return teams.lowered(*operands, **params)  # type: ignore[arg-type]
    if name in _TF32_FLAGS and (kind := devices.locate(device)[0]) != "cpu":
        params = {**params, "precision": _precision(name, kind, target.numerics)}
    elif name == "dot_general":  # A CPU has one precision, but JAX 0.12 takes a scalar loop for a vector's "highest".
        params = {**params, "precision": None}
    elif name == "div" and jnp.issubdtype((dtype := jnp.result_type(*operands)), jnp.floating):
        x, y = (jax.lax.convert_element_type(each, dtype) for each in operands)
        operands = x, exactness.divisor(x, y)
    elif name == "conv_general_dilated" and devices.platform(device) == "cpu":
        operands, params = exactness.cropped_first(operands[0], operands[1], params)
    elif name in _BODIES:
        bodies = {each: params[each] for each in _BODIES[name]}
        params = params | jax.tree.map(functools.partial(_body_as_promised, target), bodies)
    return bind(equation.primitive, params, *operands)


def _precision(name: str, kind: str, numerics: Numerics) -> tuple[Precision, Precision] | DotAlgorithmPreset:
    asked = numerics.matmul_precision
    if asked in DotAlgorithmPreset.__members__:
        if name == "dot_general":
            return DotAlgorithmPreset[asked]
        asked = ""  # Convolutions have no such algorithms.
    precision = Precision(asked or ("high" if kind == "gpu" and getattr(numerics, _TF32_FLAGS[name]) else "highest"))
    return precision, precision


def _body_as_promised(target: Target, body: core.ClosedJaxpr) -> core.ClosedJaxpr:
    return jax.make_jaxpr(lambda *inputs: run_unchanged(target, flatten(body), inputs))(*body.in_avals)


def compile_for(
    target: Target,
    function: Callable[..., object],
    types: Sequence[object],
    donate: Sequence[int] = (),
    cpu_options: Mapping[str, object] | None = None,
) -> jax.stages.Compiled:
    """`function` as an executable. Arguments whose types name no devices are on this one."""
    device, options = target.device, dict[str, object]()
    if target.numerics.cudnn_deterministic and devices.locate(device)[0] == "gpu":
        options = {"xla_gpu_deterministic_ops": True}
    elif devices.platform(device) == "cpu":
        options = dict(cpu_options or cpu_choices.RULES.options(FlatJaxpr()))
    here: jax.sharding.Sharding = jax.sharding.make_single_device_sharding(device)
    if target.team:
        function, here = target.team.each(function), target.team.sharding
        if devices.locate(device)[0] == "gpu":  # It would wait for all ranks to compile the same program.
            options |= {"xla_gpu_shard_autotuning": False}
    placed = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=x.sharding or here), types)
    with jax.default_device(device), jax.default_matmul_precision(None if devices.is_cpu(device) else "highest"):
        return jax.jit(function, donate_argnums=donate).lower(*placed).compile(cast(dict[str, bool | str], options))


def resized(array: Cropped, shape: Shape) -> jax.Array:
    """Its buffer, cut or padded to this shape where it lies."""
    x = array.buffer
    if not x.size and x.shape != shape:
        return jax.device_put(np.empty(shape, x.dtype), devices.holder(x))
    return x if x.shape == shape else _resizer(devices.holder(x), x.shape, x.dtype, shape)(x)


@functools.lru_cache(256)
def _resizer(device: jax.Device, old: Shape, dtype: np.dtype, new: Shape) -> jax.stages.Compiled:
    config = [(0, after - before, 0) for before, after in zip(old, new)]
    return compile_for(
        Target(device), lambda x: jax.lax.pad(x, np.zeros((), dtype), config), [jax.ShapeDtypeStruct(old, dtype)]
    )
