"""The fused ops that only PIR has in this form."""

from __future__ import annotations

from typing import Any

from paddlejax._formats.decompositions.formulas import Formula, formula
from paddlejax._formats.decompositions.table import rank_of


@formula("fc", "pdmodel")
def _fc(f: Formula, input: Any, w: Any, bias: Any, in_num_col_dims: int, activation_type: str, **more: bool) -> Any:
    if more["padding_weights"] or activation_type not in ("", "relu"):
        raise NotImplementedError("it pads its weights, or has an activation other than relu")
    out = f.matmul_with_flatten(input, w, x_num_col_dims=in_num_col_dims)
    out = f.add(out, bias) if bias else out
    return f.relu(out) if activation_type else out


@formula("swiglu", "pdmodel")
def _swiglu(f: Formula, x: Any, y: Any) -> Any:
    gate, value = (x, y) if y else f.split_with_num(x, num=2, axis=rank_of(x) - 1, count=2)
    return f.multiply(f.silu(gate), value)


@formula("rms_norm", "pdmodel")
def _rms_norm(f: Formula, x: Any, scale: Any, normalized_shape: Any, epsilon: float) -> Any:
    first = rank_of(x) - max(len(normalized_shape), 1)
    return f.op("_rms_norm", x=x, scale=scale, epsilon=epsilon, begin_norm_axis=first), None
