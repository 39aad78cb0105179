"""Gradients of the ops through which detectors train."""

import jax
import numpy as np
import pytest
from op_notation import f32, i32, real

from paddlejax.ops import OPS

BOXES = f32([-2, 1, 17, 9], [3.2, 4.1, 5.5, 12], [0, 0, 8, 8])


@pytest.mark.parametrize("name, more", [("roi_align", {}), ("roi_pool", {}), ("psroi_pool", {"output_channels": 2})])
def test_the_gradient_of_pooled_regions_weighs_the_pixels_as_the_result_does(name, more):
    weights = real(3, 2 if more else 8, 2, 2)

    def total(x):
        pooled = OPS[name].function(x, BOXES, i32(1, 2), pooled_height=2, pooled_width=2, **more)
        return (jax.tree.leaves(pooled)[0] * weights).sum()

    x = real(2, 8, 11, 19)
    value, grad = jax.jit(jax.value_and_grad(total))(x)
    np.testing.assert_allclose((grad * x).sum(), value, rtol=1e-4, atol=1e-4)
