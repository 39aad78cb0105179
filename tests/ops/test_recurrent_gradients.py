"""The recurrent kernel has derivative rules of its own, which must hold in both modes and at second order."""

import jax
import numpy as np
import pytest
from op_calls import on_host

from paddlejax.ops.recurrent import rnn

STEP = 1e-6


def forward(function, argument):
    return lambda *point: jax.jvp(function, point, tuple(np.eye(2)[argument]))[1]


@pytest.mark.parametrize(("mode", "gates", "lengths"), [("LSTM", 4, None), ("GRU", 3, np.array([3, 1]))])
def test_derivatives_agree_with_finite_differences(mode, gates, lengths):
    normal = np.random.default_rng(0).standard_normal
    state = [normal((2, 2, 2)) for _ in range(1 + (mode == "LSTM"))]
    weights = [normal(shape) for shape in [(2 * gates, 3), (2 * gates, 2)] * 2 + [(2 * gates,)] * 4]
    point = normal((3, 2, 3)), state, weights
    directions = [jax.tree.map(lambda x: normal(x.shape), point) for _ in range(2)]

    def total(s, t):
        operands = jax.tree.map(lambda x, u, v: x + s * u + t * v, point, *directions)
        results = jax.tree.leaves(rnn(*operands, lengths, mode=mode, hidden_size=2, is_bidirec=True))
        return sum((y * np.cos(np.arange(y.size) + n).reshape(y.shape)).sum() for n, y in enumerate(results))

    def checked_derivatives(function, argument):
        zero, step = np.zeros(()), STEP * np.eye(2)[argument]
        value = on_host(function, zero, zero)
        slope = (value(*map(np.asarray, step))[0] - value(*map(np.asarray, -step))[0]) / (2 * STEP)
        derivatives = [differentiate(function, argument) for differentiate in (forward, jax.grad)]
        assert [on_host(each, zero, zero)(zero, zero)[0] for each in derivatives] == pytest.approx([slope] * 2, 1e-5)
        return derivatives

    with jax.enable_x64():
        for first in checked_derivatives(total, 0):
            checked_derivatives(first, 1)
