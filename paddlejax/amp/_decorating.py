"""`decorate`: a model's parameters in half precision, for level O2."""

from __future__ import annotations

from typing import Any

import numpy as np

from paddlejax import nn
from paddlejax._core.errors import InvalidArgument, InvalidType, PreconditionNotMet
from paddlejax._eager.dtypes import numpy_dtype
from paddlejax._eager.tensor import Tensor, wrap
from paddlejax.amp._casting import half_dtype, is_available
from paddlejax.tensor._operands import cast

_FLOAT32 = np.dtype("float32")


def decorate(
    models: Any,
    optimizers: Any = None,
    level: str = "O1",
    dtype: Any = "float16",
    master_weight: bool | None = None,
    save_dtype: Any = None,
    master_grad: bool = False,
    excluded_layers: Any = None,
) -> Any:
    """At level O2, convert the models' parameters to `dtype`, but for those of norms and of `excluded_layers`.

    Optimizers then keep float32 copies unless `master_weight` is False, and with `master_grad` gradients are summed in
    float32. `state_dict` gives `save_dtype`. Returns the models, with the optimizers if there are any. On a CPU it has
    no effect, unless `PADDLEJAX_CPU_AMP=1`.

    >>> net = nn.Linear(3, 4)
    >>> optimizer = paddle.optimizer.Adam(parameters=net.parameters())
    >>> net, optimizer = paddle.amp.decorate(net, optimizer, level="O2", dtype="bfloat16")
    """
    if level not in ("O1", "O2"):
        raise InvalidArgument(f"level must be O1 or O2, got {level!r}")
    half, result = half_dtype(dtype), models if optimizers is None else (models, optimizers)
    if not all(isinstance(each, nn.Layer) for each in _listed(models)):
        raise InvalidType("models must be a Layer or a list of them")
    if level == "O1" or not is_available():
        return result
    for optimizer in _listed(optimizers):
        if getattr(optimizer, "_states", None):
            raise PreconditionNotMet("decorate must come before the optimizer's first step")
        optimizer._multi_precision = master_weight is not False
    for model in _listed(models):
        kept = {
            id(part)
            for each in model.sublayers(True)
            if _is_among(each, excluded_layers)
            for part in each.sublayers(True)
        }
        for layer in model.sublayers(include_self=True):
            if id(layer) in kept or _stays_float32(layer, half):
                continue
            for parameter in layer.parameters(include_sublayers=False):
                if parameter._dtype == _FLOAT32:
                    parameter._store(cast(wrap(parameter._value()), half)._lazy)
                    parameter._grad, parameter._grad_dtype = None, _FLOAT32 if master_grad else None
        if save_dtype is not None:
            model.register_state_dict_hook(lambda state: {key: _saved(x, save_dtype) for key, x in state.items()})
    return result


def _listed(given: Any) -> list[Any]:
    return [] if given is None else list(given) if isinstance(given, (list, tuple)) else [given]


def _is_among(layer: nn.Layer, excluded: Any) -> bool:
    return any(isinstance(layer, each) if isinstance(each, type) else layer is each for each in _listed(excluded))


def _stays_float32(layer: nn.Layer, half: np.dtype) -> bool:
    norms = nn.LayerNorm, nn.InstanceNorm1D, nn.InstanceNorm2D, nn.InstanceNorm3D
    return "_variance" in layer._parameters or (half == np.float16 and isinstance(layer, norms))


def _saved(x: Tensor, dtype: Any) -> Tensor:
    if x._dtype.kind not in "fV" or x._dtype == numpy_dtype(dtype):
        return x
    copy = cast(wrap(x._value()), numpy_dtype(dtype))
    copy.name = x.name
    return copy
