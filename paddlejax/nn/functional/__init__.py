"""The functions behind the layers."""

import inspect as _inspect

from paddlejax.nn.functional._attention import *
from paddlejax.nn.functional.activation import *
from paddlejax.nn.functional.common import *
from paddlejax.nn.functional.conv import *
from paddlejax.nn.functional.input import *
from paddlejax.nn.functional.loss import *
from paddlejax.nn.functional.norm import *
from paddlejax.nn.functional.pooling import *
from paddlejax.nn.functional.vision import *
from paddlejax.tensor._exports import with_aliases as _with_aliases

globals().update(
    {
        name: _with_aliases(each)
        for name, each in list(globals().items())
        if name[0] != "_" and _inspect.isfunction(each)
    }
)
