"""Another path to `not_to_static`, which libraries import."""

from paddlejax.jit._options import not_to_static

__all__ = ["not_to_static"]
