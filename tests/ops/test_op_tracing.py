"""What the engine needs from kernels beyond their answers."""

from functools import partial

import jax
import numpy as np
import pytest
from op_notation import real
from op_programs import build, program_and_feeds
from op_table import CASES

import paddlejax
from paddlejax._engine.host import primitives
from paddlejax.ops import OPS

# The host leaves these rare primitives to JAX: special functions, complex numbers and factorisations.
COMPILED = """erf_inv digamma polygamma bessel_i0e bessel_i1e igammac cumlogsumexp complex lu cholesky eig eigh
    svd qr custom_linear_solve lu_pivots_to_permutation"""


def resized(method, shape, **attributes):
    resize = partial(OPS[f"{method}_interp"].function, interp_method=method, align_corners=False, data_format="NHWC")
    return jax.make_jaxpr(partial(resize, **attributes))(jax.ShapeDtypeStruct(shape, "float32"))


@pytest.mark.parametrize("method", ["nearest", "bilinear", "bicubic"])
def test_interpolation_takes_symbolic_sizes(method):
    h, w = jax.export.symbolic_shape("h, w")
    assert resized(method, (1, 32 * h, 32 * w, 3), scale=(2.0, 0.5)).out_avals[0].shape == (1, 64 * h, 16 * w, 3)


def test_nearest_by_a_whole_factor_is_a_broadcast():
    (h,) = jax.export.symbolic_shape("h")
    jaxpr = resized("nearest", (1, h, 5, 3), size_tensor=[np.array(4 * h, object), np.array(10)])
    assert {each.primitive.name for each in jaxpr.eqns} == {"broadcast_in_dim", "reshape"}


def test_one_executable_serves_every_lod_of_a_shape():
    case = next(case for case in CASES if case.op == "gru" and "H0" not in case.inputs)
    data, (rows, weight) = build(case)
    program, x = paddlejax.load_program(data), real(*rows.array.shape)
    compiled = jax.jit(partial(program.apply, {})).lower(paddlejax.LoDArray(x, [np.int32([0, 3, 7])]), weight).compile()
    for cut in (1, 5):
        whole = compiled(paddlejax.LoDArray(x, [np.int32([0, cut, 7])]), weight).array
        parts = [program(paddlejax.LoDArray(part, [[0, len(part)]]), weight).array for part in np.split(x, [cut])]
        np.testing.assert_allclose(whole, np.concatenate(parts), rtol=1e-5, atol=1e-6)


@pytest.mark.slow
def test_host_path_never_waits_for_the_compiler(monkeypatch):
    fallbacks, bind = set(), primitives.bind
    monkeypatch.setenv("PADDLEJAX_ENGINE", "host")
    monkeypatch.setattr(primitives, "bind", lambda *args: fallbacks.add(args[0].name) or bind(*args))
    for data, feeds in map(program_and_feeds, CASES):
        paddlejax.load_program(data)(*feeds)
    assert fallbacks <= set(COMPILED.split())
