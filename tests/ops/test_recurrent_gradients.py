"""The recurrent kernel has derivative rules of its own, which must hold in both modes and at second order."""

import jax
import numpy as np
import pytest
from jax.test_util import check_grads

from paddlejax.ops.recurrent import rnn


@pytest.mark.parametrize(("mode", "gates", "lengths"), [("LSTM", 4, None), ("GRU", 3, np.array([3, 1]))])
def test_derivatives_agree_with_finite_differences(mode, gates, lengths):
    normal = np.random.default_rng(0).standard_normal
    state = [normal((2, 2, 2)) for _ in range(1 + (mode == "LSTM"))]
    weights = [normal(shape) for shape in [(2 * gates, 3), (2 * gates, 2)] * 2 + [(2 * gates,)] * 4]

    @jax.jit
    def run(*operands):
        return rnn(*operands, lengths, mode=mode, hidden_size=2, is_bidirec=True)

    with jax.enable_x64():
        check_grads(run, (normal((3, 2, 3)), state, weights), order=2, eps=1e-6)
