"""The functions behind the layers."""

import inspect as _inspect
import sys as _sys

from paddlejax.nn.functional._attention import *
from paddlejax.nn.functional._many_classes import *
from paddlejax.nn.functional.activation import *
from paddlejax.nn.functional.common import *
from paddlejax.nn.functional.conv import *
from paddlejax.nn.functional.flash_attention import *
from paddlejax.nn.functional.input import *
from paddlejax.nn.functional.loss import *
from paddlejax.nn.functional.norm import *
from paddlejax.nn.functional.pooling import *
from paddlejax.nn.functional.vision import *
from paddlejax.tensor._exports import with_aliases as _with_aliases

for _name, _function in list(globals().items()):
    if _name[0] != "_" and _inspect.isfunction(_function) and _function.__module__.startswith(__name__):
        globals()[_name] = _with_aliases(_function)
        setattr(_sys.modules[_function.__module__], _name, globals()[_name])  # Where pickle looks for it.
