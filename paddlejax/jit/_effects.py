"""`print` and `assert` on tensors, which happen each time that the graph runs. A saved graph has neither."""

from __future__ import annotations

import linecache
from typing import Any

from paddlejax._builder.block import active_block
from paddlejax._builder.control import cond
from paddlejax._core.errors import InvalidArgument, user_line
from paddlejax._eager.graph_mode import is_symbolic
from paddlejax._eager.tensor import Tensor
from paddlejax.jit import _nests
from paddlejax.jit._session import session


def print_(*values: Any, **options: Any) -> None:
    tensors = [each for each in _nests.leaves(values) if is_symbolic(each)]

    def run(*given: Tensor) -> list[Tensor]:
        rest = iter(given)
        print(*_nests.mapped(lambda each: next(rest) if isinstance(each, Tensor) else each, values), **options)
        return []

    if not tensors:
        print(*values, **options)
    elif not session.saving:
        active_block().python(run, tensors, [], has_effect=True)


def require(test: Tensor, complaint: str = "") -> None:
    place = user_line()
    path, _, line = place.rpartition(":")

    def fail() -> None:
        what = f"{complaint}, at {place}" if complaint else f"the check at {place} failed"
        raise InvalidArgument(f"{what}: {linecache.getline(path, int(line)).strip()}")

    if not session.saving:  # In a branch, a check of sizes is settled once for each shape and then costs nothing.
        cond(test, list, lambda: active_block().python(fail, [], [], has_effect=True))
