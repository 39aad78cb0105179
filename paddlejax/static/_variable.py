"""A Variable is a Tensor that stands for a value of a graph. These are the members that only it needs."""

from __future__ import annotations

from typing import Any

import numpy as np

from paddlejax._core import unique_name
from paddlejax._core.errors import InvalidType
from paddlejax._eager.graph_mode import in_static_mode
from paddlejax._eager.modes import modes
from paddlejax._eager.symbols import StateSymbol, Symbol
from paddlejax._eager.tensor import Tensor, from_array
from paddlejax.static._program import checked_value, current_block, default_main_program
from paddlejax.static._scope import Scope, global_scope
from paddlejax.tensor._dense import DenseTensor
from paddlejax.tensor._exports import method
from paddlejax.tensor._operands import new_tensor


class _HoldsSymbol(type):
    def __instancecheck__(cls, instance: Any) -> bool:
        if not isinstance(instance, Tensor):
            return False
        return modes.builder is not None or (isinstance(instance._lazy, Symbol) and instance._lazy.data is None)


class Variable(metaclass=_HoldsSymbol):
    """For `isinstance` and annotations. `static.data`, `create_parameter` and ops make these."""


def _state_name(variable: Tensor, what: str) -> str:
    if type(variable._lazy) is not StateSymbol:
        raise InvalidType(f"{what} needs a persistable variable of a program, and {variable.name} is not one")
    return variable._lazy.name


@method
def get_value(self: Tensor, scope: Scope | None = None) -> DenseTensor:
    """What a persistable variable holds in the scope."""
    return DenseTensor((scope or global_scope())._read(_state_name(self, "get_value")))


_set_elements = vars(Tensor)["set_value"]


@method
def set_value(self: Tensor, value: Any, scope: Scope | None = None) -> None:
    """Replace the elements with an array's or Tensor's of the same type; a program's variable has them in a scope."""
    if scope is None and type(self._lazy) is not StateSymbol:
        return _set_elements(self, value)
    return (scope or global_scope())._holder(_state_name(self, "set_value")).set(checked_value(self, value))


@method  # type: ignore[misc, prop-decorator]
@property
def block(self: Tensor) -> Any:
    """The global block of a variable's program, or None for a tensor of dynamic mode."""
    if not isinstance(self._lazy, Symbol):
        return None
    return (current_block("block") if in_static_mode() else default_main_program()._block).home(self)


def create_global_var(
    shape: Any, value: float, dtype: Any, persistable: bool = False, force_cpu: bool = False, name: str | None = None
) -> Tensor:
    """A variable that the startup program fills with `value`, and that keeps what is assigned to it between runs.

    Every such variable is persistable here. `force_cpu` is a hint, and does nothing.
    """
    block = current_block("create_global_var")
    array = new_tensor(np.full(shape, value), dtype)._lazy.data
    variable = from_array(array)
    variable.name = name or unique_name.generate("generated_var")
    block.declare(variable, lambda read: from_array(array))
    return variable
