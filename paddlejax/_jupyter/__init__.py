"""Displays in a notebook, and the IPython extension. Importing this gives each class its display."""

import importlib

from paddlejax._eager.tensor import Tensor
from paddlejax.inference._loaded import LoadedProgram
from paddlejax.nn.layer.layers import Layer
from paddlejax.static._program import Program


def _register(kind: type, module: str, function: str) -> None:
    def _repr_html_(self: object) -> str | None:
        return getattr(importlib.import_module(f"{__name__}.{module}"), function)(self)  # Only a notebook pays for it.

    kind._repr_html_ = _repr_html_  # type: ignore[attr-defined]


_register(Tensor, "tensors", "tensor_html")
_register(Layer, "layers", "layer_html")
_register(Program, "graphs", "program_html")
_register(LoadedProgram, "graphs", "loaded_program_html")
