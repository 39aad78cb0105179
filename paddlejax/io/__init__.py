"""Paddle's `paddle.io`: data sets, samplers and the DataLoader."""

import importlib
from typing import TYPE_CHECKING, Any

from paddlejax._formats.placeholders import Placeholder

if TYPE_CHECKING:
    from paddlejax.io._batches import default_collate_fn
    from paddlejax.io._datasets import *
    from paddlejax.io._loader import DataLoader
    from paddlejax.io._samplers import *
    from paddlejax.io._workers import get_worker_info

# Imported on first use, so that reading a saved program does not need any of this.
_HOMES = {
    "_datasets": "ChainDataset ComposeDataset ConcatDataset Dataset IterableDataset Subset TensorDataset random_split",
    "_samplers": "BatchSampler DistributedBatchSampler RandomSampler Sampler SequenceSampler SubsetRandomSampler "
    "WeightedRandomSampler",
    "_batches": "default_collate_fn",
    "_loader": "DataLoader",
    "_workers": "get_worker_info",
}
__all__ = ["Placeholder", *(name for names in _HOMES.values() for name in names.split())]


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names.split():
            return getattr(importlib.import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
