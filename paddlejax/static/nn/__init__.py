"""Control flow, and layers as functions that make their own parameters."""

from paddlejax.static._callbacks import py_func, static_pylayer
from paddlejax.static._control import case, cond, switch_case, while_loop

__all__ = [name for name in globals() if not name.startswith("_")]
