"""The classes behind `to_static`, and the switch that Paddle had before `enable_to_static`."""

from paddlejax.jit._concrete import ConcreteProgram
from paddlejax.jit._function import StaticFunction
from paddlejax.jit._options import enable_to_static

__all__ = ["ConcreteProgram", "ProgramTranslator", "StaticFunction", "enable_to_static"]


class ProgramTranslator:
    """`ProgramTranslator().enable(False)` is `enable_to_static(False)`."""

    enable = staticmethod(enable_to_static)

    @classmethod
    def get_instance(cls) -> "ProgramTranslator":
        """Any instance does, since none has state."""
        return cls()
