"""Ops on sequences that lie end to end, with their offsets in a LoD. The offsets may be run-time values."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from paddlejax.ops.declaration import Array, Arrays, Lod, Namespace
from paddlejax.ops.registry import kernel

_POOL_TYPES = ("AVERAGE", "SUM", "SQRT", "MAX", "FIRST", "LAST")


def innermost_offsets(lod: Lod | None, xp: Namespace = jnp) -> Array:
    """The offsets that count rows."""
    if not lod:
        raise ValueError("the input has no LoD; feed the offsets of its sequences with it")
    return xp.asarray(lod[-1])


def locate_rows(count: Any, offsets: Array) -> tuple[Array, Array, Array]:
    """For each of `count` rows: the number of its sequence, whether it starts that, and whether it ends it."""
    owners = jnp.cumsum(jnp.zeros(count, "int32").at[offsets[1:-1]].add(1, mode="drop"))
    rows = jnp.arange(count)
    return (
        owners,
        rows == jnp.take(offsets, owners, mode="clip"),
        rows + 1 == jnp.take(offsets, owners + 1, mode="clip"),
    )


@kernel
def sequence_pool(
    x: Array, lod: Lod, *, is_test: bool = False, pooltype: str = "AVERAGE", pad_value: float = 0.0
) -> tuple[Array, None, Lod]:
    if pooltype not in _POOL_TYPES:
        raise ValueError(f"pooltype must be one of {', '.join(_POOL_TYPES)}; got {pooltype!r}")
    offsets = innermost_offsets(lod)
    lengths = (offsets[1:] - offsets[:-1]).reshape((-1,) + (1,) * (x.ndim - 1))
    if x.shape[0] == 0:
        pooled = jnp.zeros((lengths.shape[0], *x.shape[1:]), x.dtype)
    elif pooltype in ("FIRST", "LAST"):
        pooled = jnp.take(x, offsets[:-1] if pooltype == "FIRST" else offsets[1:] - 1, 0, mode="clip")
    else:
        combine = jax.ops.segment_max if pooltype == "MAX" else jax.ops.segment_sum
        pooled = combine(x, locate_rows(x.shape[0], offsets)[0], lengths.shape[0], indices_are_sorted=True)
    if pooltype in ("AVERAGE", "SQRT"):
        divisor = jnp.maximum(lengths, 1).astype(x.dtype)
        pooled /= divisor if pooltype == "AVERAGE" else jnp.sqrt(divisor)
    return jnp.where(lengths > 0, pooled, pad_value).astype(x.dtype), None, tuple(lod[:-1])


def _activation(name: str) -> Callable[[Array], Array]:
    known: dict[str, Any] = {"sigmoid": jax.nn.sigmoid, "tanh": jnp.tanh, "relu": jax.nn.relu, "identity": jnp.asarray}
    if name not in known:
        raise ValueError(f"an activation must be one of {', '.join(known)}; got {name!r}")
    return known[name]


def _recur(advance: Any, x: Array, initial: Arrays, widths: Sequence[int], lod: Lod, reverse: bool) -> Arrays:
    """The states after each row. One scan serves all sequences, and goes back to `initial` (or zeros) between them."""
    offsets = innermost_offsets(lod)
    count = offsets.shape[0] - 1
    for state, width in zip(initial, widths):
        if state is not None and state.shape != (count, width):
            raise ValueError(f"an initial state must have shape [{count}, {width}], a row for each sequence")
    owners, starts, ends = locate_rows(x.shape[0], offsets)
    origins = [None if each is None else jnp.take(each, owners, 0, mode="clip") for each in initial]

    def step(states: Any, given: Arrays) -> tuple[Any, Arrays]:
        row, restart, origins = given
        states = advance(
            row, *[jnp.where(restart, 0 if new is None else new, old) for new, old in zip(origins, states)]
        )
        return states, states

    zeros = tuple(jnp.zeros(width, x.dtype) for width in widths)
    return lax.scan(step, zeros, (x, ends if reverse else starts, origins), reverse=reverse)[1]


def _check_gates(input: Array, weight: Array, **_: object) -> None:
    if input.ndim != 2 or weight.ndim != 2 or input.shape[1] != weight.shape[1]:
        raise ValueError(f"an input of shape {list(input.shape)} does not suit a weight of shape {list(weight.shape)}")


def _lstm_cell(weight: Array, bias: Array, use_peepholes: bool, activations: Sequence[str], limit: float = 0) -> Any:
    """The step from a row and both states to the next states. A `limit` clips the memory."""
    gate, squash, propose = map(_activation, activations)
    bias, peepholes = jnp.split(bias.reshape(-1), [weight.shape[1]])
    admit_peep, keep_peep, emit_peep = peepholes.reshape(3, weight.shape[1] // 4) if use_peepholes else (0, 0, 0)

    def advance(row: Array, hidden: Array, memory: Array) -> Arrays:
        candidate, admit, keep, emit = jnp.split(row + bias + hidden @ weight, 4)
        memory = gate(keep + memory * keep_peep) * memory + gate(admit + memory * admit_peep) * propose(candidate)
        memory = jnp.clip(memory, -limit, limit) if limit > 0 else memory
        return gate(emit + memory * emit_peep) * squash(memory), memory

    return advance


@kernel(check=_check_gates)
def lstm(
    input: Array,
    h0: Array | None,
    c0: Array | None,
    weight: Array,
    bias: Array,
    lod: Lod,
    *,
    use_peepholes: bool = True,
    is_reverse: bool = False,
    is_test: bool = False,
    gate_activation: str = "sigmoid",
    cell_activation: str = "tanh",
    candidate_activation: str = "tanh",
) -> tuple[Array, Array, None, None]:
    advance = _lstm_cell(weight, bias, use_peepholes, (gate_activation, cell_activation, candidate_activation))
    hidden, memory = _recur(advance, input, (h0, c0), weight.shape[:1] * 2, lod, is_reverse)
    return hidden, memory, None, None


@kernel(check=_check_gates)
def _lstmp(
    input: Array,
    h0: Array | None,
    c0: Array | None,
    weight: Array,
    proj_weight: Array,
    bias: Array,
    lod: Lod,
    *,
    use_peepholes: bool = True,
    is_reverse: bool = False,
    cell_clip: float = 0.0,
    proj_clip: float = 0.0,
    gate_activation: str = "sigmoid",
    cell_activation: str = "tanh",
    candidate_activation: str = "tanh",
    proj_activation: str = "tanh",
) -> tuple[Array, Array]:
    """An LSTM whose hidden state is projected to a smaller one."""
    cell = _lstm_cell(weight, bias, use_peepholes, (gate_activation, cell_activation, candidate_activation), cell_clip)

    def advance(*given: Array) -> Arrays:
        hidden, memory = cell(*given)
        hidden = _activation(proj_activation)(hidden @ proj_weight)
        return jnp.clip(hidden, -proj_clip, proj_clip) if proj_clip > 0 else hidden, memory

    hidden, memory = _recur(advance, input, (h0, c0), proj_weight.shape[::-1], lod, is_reverse)
    return hidden, memory


@kernel
def _lstm_unit(x: Array, c_prev: Array, *, forget_bias: float = 0.0) -> tuple[Array, Array]:
    admit, keep, emit, candidate = jnp.split(x, 4, 1)
    memory = jax.nn.sigmoid(keep + forget_bias) * c_prev + jax.nn.sigmoid(admit) * jnp.tanh(candidate)
    return memory, jax.nn.sigmoid(emit) * jnp.tanh(memory)


def _gru_cell(weight: Array, activation: str, gate_activation: str, origin_mode: bool) -> Any:
    """The step from a row and the state to the gates with the candidate, the reset state, and the next state."""
    gate, propose, width = _activation(gate_activation), _activation(activation), weight.shape[0]
    # Despite its shape, the weight holds two whole matrices, one after the other.
    gate_matrix, candidate_matrix = (each.reshape(width, -1) for each in jnp.split(weight.ravel(), [2 * width**2]))

    def advance(row: Array, hidden: Array) -> Arrays:
        update, reset = jnp.split(gate(row[..., : 2 * width] + hidden @ gate_matrix), 2, -1)
        candidate = propose(row[..., 2 * width :] + (remembered := reset * hidden) @ candidate_matrix)
        keep = update if origin_mode else 1 - update
        return (update, reset, candidate), remembered, keep * hidden + (1 - keep) * candidate

    return advance


@kernel(check=_check_gates)
def gru(
    input: Array,
    h0: Array | None,
    weight: Array,
    bias: Array | None,
    lod: Lod,
    *,
    activation: str = "tanh",
    gate_activation: str = "sigmoid",
    is_reverse: bool = False,
    origin_mode: bool = False,
    is_test: bool = False,
) -> tuple[None, None, None, Array]:
    cell = _gru_cell(weight, activation, gate_activation, origin_mode)
    rows = input if bias is None else input + bias.reshape(-1)
    (hidden,) = _recur(lambda *given: cell(*given)[2:], rows, (h0,), weight.shape[:1], lod, is_reverse)
    return None, None, None, hidden


@kernel(check=_check_gates)
def gru_unit(
    input: Array,
    hidden_prev: Array,
    weight: Array,
    bias: Array | None = None,
    *,
    activation: int = 2,
    gate_activation: int = 1,
    origin_mode: bool = False,
) -> tuple[Array, Array, Array]:
    names = ("identity", "sigmoid", "tanh", "relu")
    cell = _gru_cell(weight, names[activation], names[gate_activation], origin_mode)
    gates, remembered, hidden = cell(input if bias is None else input + bias.reshape(-1), hidden_prev)
    return jnp.concatenate(gates, 1), remembered, hidden
