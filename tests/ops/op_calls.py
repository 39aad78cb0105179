"""One real call of each op, taken from the tables of saved ops and from the snippets."""

import functools
import warnings

import jax
import numpy as np
import pytest
import snippets
from op_programs import program_and_feeds
from op_table import CASES

import paddlejax
from paddlejax._eager import dispatch
from paddlejax._engine.bound import TableOp
from paddlejax._engine.host import primitives
from paddlejax._engine.jaxprs import flatten
from paddlejax.ops import OPS

# The forms that only passes make are declared in the engine, and tested with it.
DECLARED = [name for name, op in OPS.items() if op.function.__module__.startswith("paddlejax.ops.")]
TRACEABLE = [name for name in DECLARED if not OPS[name].host]

ONE = np.ones(1, "float32")
NOT_IN_A_TABLE = {
    "_rms_norm": {"x": ONE, "scale": ONE, "epsilon": 1e-5, "begin_norm_axis": 0},
    "rms_norm": {"x": ONE, "scale": ONE},
    "standard_gamma": {"x": ONE},
    "moving_average_abs_max_scale": {"x": ONE},
    "slice_array": {"input": (ONE, ONE), "starts": (1,), "ends": (2,)},
    "slice_array_dense": {"input": (ONE, ONE), "starts": (-1,)},
    "array_pop": {"input": (ONE, ONE)},
    "_attention_weights": {"query": ONE[None], "key": ONE[None], "mask": None, "scale": 1.0},
    "_linear_in": {"input": ONE[None], "weight": ONE[:, None], "bias": None, "dtype": np.dtype("float16")},
    "_same_shape": {"x": ONE, "target": ONE},
    "_overwritten": {"x": ONE, "values": ONE},
    "share_data": {"x": ONE},
    "assign_out": {"x": ONE, "output": None},
    "_merge_rows": {"ids": np.int64([1]), "values": ONE[None], "height": 2},
    "_spread_rows": {"ids": np.int64([1]), "values": ONE[None], "height": 2},
    "_take_rows": {"table": ONE[None], "ids": np.int64([0])},
    "_put_rows": {"table": ONE[None], "ids": np.int64([0]), "values": ONE[None]},
    "_rows_in_use": {"ids": np.int64([0]), "values": ONE[None]},
    "_window": {"starts": [np.int64(0)], "x": ONE, "axes": (0,), "lengths": (1,), "dropped": ()},
    "_counted_nonzero": {"mask": ONE > 0, "rows": np.empty((1, 0), bool)},
    "_masked": {"x": ONE, "mask": ONE > 0, "rows": np.empty((1, 0), bool), "axis": 0},
    "_padded_unique": {"x": ONE, "is_sorted": True},
    "_unscale": {"grads": [ONE], "scale": ONE},
    "_next_loss_scale": {"scale": ONE, "counts": np.int32([0, 0]), "overflows": [np.True_], "settings": [ONE[0]] * 4},
}


@functools.cache
def calls():
    """By op, the arguments of the call that had the most floats."""
    found, scores, run = {}, {}, TableOp.on_host

    def keep(op, arrays):
        results, args = run(op, arrays), op.arguments(arrays)
        if (score := _floats(args) * _is_finite([args, results])) > scores.get(op.name, -1):
            found[op.name], scores[op.name] = args, score
        return results

    with pytest.MonkeyPatch.context() as patch, warnings.catch_warnings(action="ignore"):
        patch.setenv("PADDLEJAX_ENGINE", "host")
        patch.setattr(dispatch, "_typed_ops", [{}, {}])
        patch.setattr(TableOp, "on_host", keep)
        for data, feeds in map(program_and_feeds, CASES):
            paddlejax.load_program(data)(*feeds)
        for path in sorted(snippets.HERE.glob("cases/*.txt")):
            for line in snippets.lines_of(path):
                snippets.outcome(paddlejax, line)
    return {OPS[name].bounded: args for name, args in found.items() if OPS[name].bounded} | NOT_IN_A_TABLE | found


def _float_arrays(nest):
    return [each for each in jax.tree.leaves(nest) if getattr(each, "dtype", None) == np.float32]


def _floats(args):
    return sum(min(np.unique(each).size, 50) for each in _float_arrays(args))


def _is_finite(nest):
    return all(np.isfinite(each).all() for each in _float_arrays(nest))


def as_function(name):
    """The op as a function of a dict of its operands, and that dict."""
    op, args = OPS[name], calls()[name]
    operands = {key: args[key] for key in args if op.parameters[key].kind in ("Array", "Arrays", "TensorArray", "Lod")}
    return lambda given: op.function(**args | given), operands


def on_host(function, *example):
    """The function for arrays like these, giving a flat list. It is traced, but never compiled."""
    flat = flatten(jax.make_jaxpr(function)(*example))
    return lambda *arrays: primitives.evaluate(flat, arrays)
