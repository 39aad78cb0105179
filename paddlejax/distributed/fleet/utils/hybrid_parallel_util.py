"""For training loops that run `backward` under `no_sync`."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from paddlejax._eager.tensor import Tensor
from paddlejax.distributed._groups import init_parallel_env
from paddlejax.distributed.parallel import _average_gradients

__all__ = ["fused_allreduce_gradients"]


def fused_allreduce_gradients(parameter_list: Iterable[Tensor], hcg: Any) -> None:
    """Average the parameters' gradients over `hcg`'s data-parallel group or, given None, over the job."""
    _average_gradients(list(parameter_list), hcg.get_data_parallel_group() if hcg else init_parallel_env())
