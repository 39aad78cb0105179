"""Another path to `paddle.jit`'s functions, which libraries import."""

from paddlejax.jit._function import StaticFunction, to_static
from paddlejax.jit._loading import TranslatedLayer, load
from paddlejax.jit._options import ignore_module, not_to_static
from paddlejax.jit._saving import save

__all__ = ["StaticFunction", "TranslatedLayer", "ignore_module", "load", "not_to_static", "save", "to_static"]
