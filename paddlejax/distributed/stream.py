"""The collectives with `use_calc_stream`, a hint that does nothing: XLA chooses the streams."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

from paddlejax.distributed import _collectives, _messages

__all__ = [
    "all_gather", "all_reduce", "alltoall", "alltoall_single", "broadcast", "gather", "recv", "reduce",
    "reduce_scatter", "scatter", "send",
]  # fmt: skip


def _on_stream(function: Callable[..., Any], order: tuple[int, ...] = ()) -> Callable[..., Any]:
    """Here a `tensor_list` is called `tensor_or_tensor_list`. `order` rearranges the parameters."""
    plain = list(inspect.signature(function).parameters.values())
    plain = [plain[index] for index in order] or plain
    renamed = [each.replace(name=each.name.replace("tensor_list", "tensor_or_tensor_list")) for each in plain]
    hint = inspect.Parameter("use_calc_stream", inspect.Parameter.POSITIONAL_OR_KEYWORD, default=False)
    signature = inspect.Signature([*renamed, hint])

    def call(*args: Any, **kwargs: Any) -> Any:
        given = signature.bind(*args, **kwargs).arguments
        return function(**{old.name: given[new.name] for old, new in zip(plain, renamed) if new.name in given})

    call.__name__, call.__qualname__, call.__doc__ = function.__name__, function.__name__, function.__doc__
    vars(call)["__signature__"] = signature
    return call


all_gather = _on_stream(_collectives.all_gather)
all_reduce = _on_stream(_collectives.all_reduce)
alltoall = _on_stream(_collectives.alltoall)
alltoall_single = _on_stream(_collectives.alltoall_single, order=(0, 1, 3, 2, 4, 5))
broadcast = _on_stream(_collectives.broadcast)
gather = _on_stream(_collectives.gather)
recv = _on_stream(_messages.recv)
reduce = _on_stream(_collectives.reduce)
reduce_scatter = _on_stream(_collectives.reduce_scatter)
scatter = _on_stream(_collectives.scatter)
send = _on_stream(_messages.send)
