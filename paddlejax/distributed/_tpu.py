"""Shares a host's TPU chips among workers. Left alone, the first process to start would take them all."""

from __future__ import annotations

import importlib.util
import os
from collections.abc import Sequence

from paddlejax._core.errors import InvalidArgument, Unimplemented
from paddlejax._engine import jax_compat
from paddlejax.distributed._workers import LOOPBACK

_FIRST_PORT = 8476  # libtpu's own default.
# By the numbers of chips and of workers: the grid of the workers, and that of one worker's chips.
_GRIDS = {
    (1, 1): ("1,1,1", "1,1,1"),
    (4, 1): ("1,1,1", "2,2,1"),
    (4, 2): ("2,1,1", "1,2,1"),
    (4, 4): ("2,2,1", "1,1,1"),
    (8, 1): ("1,1,1", "2,4,1"),
    (8, 2): ("1,2,1", "2,2,1"),
    (8, 8): ("4,2,1", "1,1,1"),
}


def environments(count: int, chosen: Sequence[str], nodes: int) -> list[dict[str, str]]:
    """The variables that give each of this node's workers its part of the `chosen` chips, or else of all."""
    is_used = "tpu" in (os.environ.get("JAX_PLATFORMS") or "tpu") and importlib.util.find_spec("libtpu")
    if not is_used or not (present := jax_compat.tpu_chips()) or (count == 1 and not chosen):
        return [{}] * count
    if nodes > 1:
        raise Unimplemented("sharing out TPU chips in a job of several nodes; start one worker on each")
    chips = list(chosen or map(str, range(present)))
    if (len(chips), count) not in _GRIDS:
        possible = ", ".join(f"{workers} on {total}" for total, workers in _GRIDS)
        raise InvalidArgument(f"cannot start {count} workers on {len(chips)} TPU chips, only {possible}")
    (workers, own), share = _GRIDS[len(chips), count], len(chips) // count
    return [
        {
            "TPU_VISIBLE_CHIPS": ",".join(chips[index * share : (index + 1) * share]),
            "TPU_PROCESS_BOUNDS": workers,
            "TPU_CHIPS_PER_PROCESS_BOUNDS": own,
            "TPU_PROCESS_ADDRESSES": ",".join(f"{LOOPBACK}:{_FIRST_PORT + each}" for each in range(count)),
            "TPU_PROCESS_PORT": str(_FIRST_PORT + index),
            "CLOUD_TPU_TASK_ID": str(index),
            "ALLOW_MULTIPLE_LIBTPU_LOAD": "1",
        }
        for index in range(count)
    ]
