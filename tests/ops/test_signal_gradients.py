"""The kernels of signals and graphs have the gradients that finite differences give."""

import jax
import numpy as np
import pytest
from jax.test_util import check_grads

from paddlejax.ops import OPS

EDGES = dict(src_index=np.array([0, 1, 2, 0]), dst_index=np.array([1, 2, 1, 1]))
ON_EDGES = np.array([[0.5], [2.0], [-1.0], [3.0]])
CASES = [
    ("fft_c2c", dict(axes=(0, 1), normalization="ortho", forward=False)),
    ("fft_r2c", dict(axes=(0, 1), normalization="forward", forward=False, onesided=True)),
    ("fft_c2r", dict(axes=(0, 1), normalization="backward", forward=True, last_dim_size=7)),
    ("frame", dict(frame_length=2, hop_length=1)),
    ("overlap_add", dict(hop_length=2, axis=0)),
    ("send_u_recv", dict(src_index=np.array([0, 1, 2]), dst_index=np.array([1, 2, 1]), reduce_op="MAX")),  # No ties.
    ("send_ue_recv", dict(**EDGES, y=ON_EDGES, message_op="MUL", reduce_op="MEAN")),
    ("send_uv", dict(**EDGES, y=ON_EDGES, message_op="MUL")),
]


@pytest.mark.parametrize("name, args", CASES, ids=[name for name, _ in CASES])
def test_gradient_matches_finite_differences(name, args):
    function = jax.jit(lambda x: jax.tree.leaves(OPS[name].function(x, **args))[0])
    with jax.enable_x64(True):
        check_grads(function, [np.random.RandomState(0).randn(3, 4)], 1, ["rev"])
