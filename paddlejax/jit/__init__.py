"""Paddle's `paddle.jit`: dygraph code as graphs."""

from paddlejax.jit import api, dy2static, marker
from paddlejax.jit._function import to_static
from paddlejax.jit._loading import TranslatedLayer, load
from paddlejax.jit._options import enable_to_static, ignore_module, not_to_static, set_code_level, set_verbosity
from paddlejax.jit._saving import save
from paddlejax.jit.dy2static.program_translator import ProgramTranslator

__all__ = [
    "TranslatedLayer",
    "enable_to_static",
    "ignore_module",
    "load",
    "not_to_static",
    "save",
    "set_code_level",
    "set_verbosity",
    "to_static",
]
