"""`print` and `assert` on tensors, which happen each time that the graph runs. A saved graph has neither."""

from __future__ import annotations

from typing import Any

from paddlejax.core.errors import InvalidArgument
from paddlejax.eager.graph_mode import is_symbolic
from paddlejax.eager.modes import modes
from paddlejax.eager.tensor import Tensor
from paddlejax.jit import _nests
from paddlejax.jit._session import session
from paddlejax.static._block import user_line


def print_(*values: Any, **options: Any) -> None:
    tensors = [each for each in _nests.leaves(values) if is_symbolic(each)]

    def run(*given: Tensor) -> list[Tensor]:
        rest = iter(given)
        print(*_nests.mapped(lambda each: next(rest) if isinstance(each, Tensor) else each, values), **options)
        return []

    if not tensors:
        print(*values, **options)
    elif not session.saving:
        modes.builder.python(run, tensors, [], has_effect=True)


def require(test: Tensor, message: str) -> None:
    place = user_line()

    def run(holds: Tensor) -> list[Tensor]:
        if not holds:
            raise InvalidArgument(f"{place}: {message}")
        return []

    if not session.saving:
        modes.builder.python(run, [test], [], has_effect=True)
