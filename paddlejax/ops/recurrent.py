"""Stacks of recurrent layers over a padded batch, with time as the first axis."""

from __future__ import annotations

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.custom_derivatives import SymbolicZero

from paddlejax.ops.activation import relu
from paddlejax.ops.declaration import Array, Arrays
from paddlejax.ops.registry import kernel

_GATES = {"LSTM": 4, "GRU": 3, "RNN_TANH": 1, "RNN_RELU": 1}


def _check_rnn(x: Array, pre_state: Arrays, weight_list: Arrays, *, mode: str, num_layers: int, **args: Any) -> None:
    if mode not in _GATES:
        raise ValueError(f"mode must be one of {', '.join(_GATES)}; got {mode!r}")
    if args["dropout_prob"] and num_layers > 1 and not args["is_test"]:
        raise NotImplementedError("dropout between layers in training mode; save the model after calling eval()")
    cells = num_layers * (1 + args["is_bidirec"])
    if len(weight_list) != 4 * cells or len(pre_state) != 1 + (mode == "LSTM"):
        raise ValueError(f"{len(weight_list)} weights and {len(pre_state)} states do not suit {cells} {mode} cells")
    if x.ndim != 3 or any(state.shape != (cells, x.shape[1], args["hidden_size"]) for state in pre_state):
        raise ValueError(f"states of shape {list(pre_state[0].shape)} do not suit an input of shape {list(x.shape)}")


@kernel(check=_check_rnn)
def rnn(
    x: Array,
    pre_state: Arrays,
    weight_list: Arrays,
    sequence_length: Array | None = None,
    dropout_state_in: Array | None = None,
    *,
    dropout_prob: float = 0.0,
    is_bidirec: bool = False,
    input_size: int = 10,
    hidden_size: int = 100,
    num_layers: int = 1,
    mode: str = "RNN_TANH",
    seed: int = 0,
    is_test: bool = False,
) -> tuple[Array, None, Arrays, None]:
    live = None if sequence_length is None else jnp.arange(x.shape[0])[:, None, None] < sequence_length.reshape(-1, 1)
    half = len(weight_list) // 2  # The matrices of all cells come before their biases.
    finals: list[Arrays] = []
    for _ in range(num_layers):
        outputs = []
        for reverse in (False, True)[: 1 + is_bidirec]:
            cell = len(finals)
            weights = *weight_list[2 * cell : 2 * cell + 2], *weight_list[half + 2 * cell : half + 2 * cell + 2]
            state, output = _sweep(x, [each[cell] for each in pre_state], weights, live, mode, reverse)
            finals.append(state)
            outputs.append(output)
        x = jnp.concatenate(outputs, -1)
    return x, None, [jnp.stack(each) for each in zip(*finals)], None


@kernel
def _rnn_step(x: Array, state: Arrays, weights: Arrays, *, mode: str) -> Arrays:
    input_matrix, state_matrix, input_bias, state_bias = weights
    return _advance(mode, x @ input_matrix.T + input_bias, state[0] @ state_matrix.T + state_bias, state)


def _sweep(x: Array, state: Arrays, weights: Arrays, live: Array | None, mode: str, reverse: bool) -> Any:
    """One cell over all steps. Where `live` is false it keeps its state and outputs zeros."""
    input_matrix, state_matrix, input_bias, state_bias = weights

    @jax.custom_jvp
    def sweep(from_input: Array, state: Arrays, matrix: Array, bias: Array, live: Array | None) -> Any:
        return _scan(mode, reverse, live, matrix, from_input, state, bias)[:2]

    @sweep.defjvp
    def differentiate(primals: Any, tangents: Any) -> Any:
        """The matrix's gradient as one product over all steps, instead of a sum of small ones inside the loop."""
        (from_input, state, matrix, bias, live), (d_input, d_state, d_matrix, d_bias, _) = primals, tangents
        scan = functools.partial(_scan, mode, reverse, live, matrix)
        (*results, before), linear = jax.linearize(scan, from_input, state, jnp.broadcast_to(bias, from_input.shape))
        d_biases = (lax.collapse(before, 0, 2) @ d_matrix.T + d_bias).reshape(from_input.shape)
        return tuple(results), linear(d_input, d_state, d_biases)[:2]

    return sweep(x @ input_matrix.T + input_bias, state, state_matrix, state_bias, live)


def _scan(mode: str, reverse: bool, live: Any, matrix: Array, from_input: Array, state: Arrays, biases: Array) -> Any:
    """The last state, each step's output, and the hidden state that each step began with.

    `biases` is one vector, or has the shape of `from_input`.
    """
    transposed, by_step = matrix.T, biases if biases.ndim > 1 else None

    def step(state: Arrays, given: Any) -> tuple[Arrays, tuple[Array, Array]]:
        from_input, bias, live = given
        from_state = _product(state[0], transposed, matrix) + (biases if bias is None else bias)
        fresh = _advance(mode, from_input, from_state, state)
        if live is None:
            return fresh, (fresh[0], state[0])
        return [jnp.where(live, new, old) for new, old in zip(fresh, state)], (jnp.where(live, fresh[0], 0), state[0])

    state, (outputs, before) = lax.scan(step, state, (from_input, by_step, live), reverse=reverse)
    return state, outputs, before


def _product(x: Array, matrix: Array, transposed: Array) -> Array:
    """`x @ matrix`. Its gradient reads `transposed`, since a CPU is slow to read a matrix across its rows."""

    def differentiate(primals: Any, tangents: Any) -> Any:
        (x, matrix, transposed), (d_x, d_matrix, _) = primals, tangents
        y = x @ matrix
        d_y = jnp.zeros_like(y) if isinstance(d_x, SymbolicZero) else jnp.inner(d_x, transposed)
        return y, d_y if isinstance(d_matrix, SymbolicZero) else d_y + x @ d_matrix

    product = jax.custom_jvp(lambda x, matrix, _: x @ matrix)
    product.defjvp(differentiate, symbolic_zeros=True)
    return product(x, matrix, transposed)


def _advance(mode: str, from_input: Array, from_state: Array, state: Arrays) -> Arrays:
    if mode == "LSTM":
        admit, keep, candidate, emit = jnp.split(from_input + from_state, 4, -1)
        memory = jax.nn.sigmoid(keep) * state[1] + jax.nn.sigmoid(admit) * jnp.tanh(candidate)
        return [jax.nn.sigmoid(emit) * jnp.tanh(memory), memory]
    if mode == "GRU":
        inner, outer = jnp.split(from_state, 3, -1), jnp.split(from_input, 3, -1)
        reset, keep = jax.nn.sigmoid(outer[0] + inner[0]), jax.nn.sigmoid(outer[1] + inner[1])
        return [keep * state[0] + (1 - keep) * jnp.tanh(outer[2] + reset * inner[2])]
    return [jnp.tanh(from_input + from_state) if mode == "RNN_TANH" else relu(from_input + from_state)]
