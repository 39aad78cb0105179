"""The paths under which libraries look for the class of a converted function."""

from paddlejax.jit.dy2static import program_translator

__all__ = ["program_translator"]
