"""Paddle's functions on tensors. Each module's `__all__` is exported as `paddle.NAME`.

A function whose first parameter is a Tensor becomes a method too.
"""

import inspect
import sys
from typing import TYPE_CHECKING, Any

from paddlejax import device as _device
from paddlejax._eager.tensor import Tensor
from paddlejax.tensor import _gradients, _indexing, _operators, _pytorch, _sparse
from paddlejax.tensor._bytes import *
from paddlejax.tensor._conversion import *
from paddlejax.tensor._exports import with_aliases
from paddlejax.tensor._pytorch import *
from paddlejax.tensor.creation import *
from paddlejax.tensor.diagonals import *
from paddlejax.tensor.gathering import *
from paddlejax.tensor.logic import *
from paddlejax.tensor.manipulation import *
from paddlejax.tensor.math import *
from paddlejax.tensor.printing import *
from paddlejax.tensor.products import *
from paddlejax.tensor.random import *
from paddlejax.tensor.search import *
from paddlejax.tensor.stat import *
from paddlejax.tensor.storage import *

__all__: list[str] = []

for _module in [each for name, each in sys.modules.items() if name.rpartition(".")[0] == __name__]:
    for _name in getattr(_module, "__all__", ()):
        if inspect.isfunction(_function := getattr(_module, _name)):
            globals()[_name] = _function = with_aliases(_function)
            setattr(_module, _name, _function)
            _first = next(iter(inspect.signature(_function).parameters.values()), None)
            if _first and str(_first.annotation).split(" | ")[0] == "Tensor" and _name not in vars(Tensor):
                setattr(Tensor, _name, _function)
        __all__.append(_name)

# Paddle makes methods of these too.
for _name in (
    "atleast_1d", "atleast_2d", "atleast_3d", "block_diag", "broadcast_shape", "broadcast_shapes", "broadcast_tensors",
    "concat", "create_tensor", "is_tensor", "multiplex", "stack",
):  # fmt: skip
    setattr(Tensor, _name, globals()[_name])


# And it has `FloatTensor` and its kin among the device functions too.
vars(_device).update({name: globals()[name] for name in _pytorch.TYPED})

if TYPE_CHECKING:  # Many of the functions come from tables.

    def __getattr__(name: str) -> Any: ...
