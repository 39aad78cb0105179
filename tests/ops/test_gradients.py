"""Every differentiable op's gradient against central differences, in float64."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from op_calls import TRACEABLE, as_function, on_host

from paddlejax._engine.jax_compat import paddle_semantics

STEP = 1e-6
NOT_THE_SLOPE = {
    "_padded_matrix_nms": "no gradient flows through the overlaps",
    **{name: "it passes straight through the rounding" for name in TRACEABLE if "quantize_dequantize" in name},
    **dict.fromkeys(["full_with_tensor", "logspace", "_linear_in"], "it rounds to the dtype that it is told"),
    **dict.fromkeys(["_radam", "nextafter"], "it has no gradient"),
    "_overwritten": "it stands for a write that the tape knows nothing of",
    "spectral_norm": "the singular vectors count as constants",
    **dict.fromkeys(["fake_quantize_abs_max", "fake_channel_wise_quantize_abs_max"], "the scale counts as a constant"),
}
SYMMETRIC, CONSTANT = ("cholesky", "eigh", "eigvalsh"), {"roi_align": "boxes"}


def is_float(array):
    return jnp.issubdtype(array.dtype, jnp.inexact)


@paddle_semantics
def slopes(name):
    """Along one random direction, the slope of a weighted sum of the results: by the gradient, and by differences."""
    (function, operands), random = as_function(name), np.random.default_rng(0)
    operands.pop(CONSTANT.get(name), None)
    leaves, structure = jax.tree.flatten(operands)
    places = [n for n, each in enumerate(leaves) if is_float(each)]
    # A little noise moves the inputs off any tie or kink.
    point = [leaves[n].astype(np.promote_types(leaves[n].dtype, float)) for n in places]
    point = [np.asarray(x * random.uniform(0.99, 1, x.shape) + random.uniform(1e-4, 1e-3, x.shape)) for x in point]
    direction = [random.normal(size=x.shape) for x in point]

    def total(*floats):
        given = {n: (x + x.mT) / 2 if name in SYMMETRIC else x for n, x in zip(places, floats)}
        results = function(jax.tree.unflatten(structure, [given.get(n, jnp.asarray(x)) for n, x in enumerate(leaves)]))
        parts = [part for y in jax.tree.leaves(results) if is_float(y) for part in (y.real, y.imag)]
        return sum((y * np.cos(np.arange(y.size) + n).reshape(y.shape)).sum() for n, y in enumerate(parts)) + 0.0

    gradients = on_host(jax.grad(total, range(len(point))), *point)(*point) if point else []
    value = on_host(total, *point)
    ahead, behind = (value(*[np.asarray(x + step * d) for x, d in zip(point, direction)])[0] for step in (STEP, -STEP))
    return sum((each * d).real.sum() for each, d in zip(gradients, direction)), (ahead - behind) / (2 * STEP)


@pytest.mark.slow
def test_gradients_are_the_slopes():
    wrong = {}
    with np.errstate(all="ignore"):
        for name in sorted(set(TRACEABLE) - NOT_THE_SLOPE.keys()):
            try:
                if not np.isclose(*(found := slopes(name)), rtol=1e-4, atol=1e-5):
                    wrong[name] = found
            except Exception as error:
                wrong[name] = repr(error)
    assert not wrong, "\n".join(f"{name}: {found}" for name, found in wrong.items())
