"""Streams of random numbers, so that the ranks which split a layer draw alike for some tensors and not for others."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

import numpy as np

from paddlejax._core.errors import InvalidArgument
from paddlejax._eager.random import GeneratorState, generator
from paddlejax._eager.random import seed as set_seed
from paddlejax._eager.tensor import from_array
from paddlejax.distributed._collectives import broadcast
from paddlejax.distributed.fleet._topology import get_hybrid_communicate_group

MODEL_PARALLEL_RNG = "model_parallel_rng"


class RNGStatesTracker:
    """Named streams of random numbers, beside the global one."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        """Forget all streams."""
        self.states_: dict[str, GeneratorState] = {}
        self.seeds_: set[int] = set()

    def add(self, name: str, seed: int) -> None:
        """Start a stream."""
        if name in self.states_ or seed in self.seeds_:
            raise InvalidArgument(f"the name {name!r} or the seed {seed} has a stream already")
        self.seeds_.add(seed)
        self.states_[name] = GeneratorState(seed, 0)

    def get_states_tracker(self) -> dict[str, GeneratorState]:
        """Where each stream has got to."""
        return dict(self.states_)

    def set_states_tracker(self, states: dict[str, GeneratorState]) -> None:
        """Go back to a result of `get_states_tracker`."""
        self.states_ = dict(states)

    @contextlib.contextmanager
    def rng_state(self, name: str = MODEL_PARALLEL_RNG) -> Iterator[None]:
        """Inside a `with` block, random ops draw from that stream."""
        if name not in self.states_:
            raise InvalidArgument(f"there is no stream {name!r}; call add first")
        outer = generator.get_state()
        generator.set_state(self.states_[name])
        try:
            yield
        finally:
            self.states_[name] = generator.get_state()
            generator.set_state(outer)


_tracker = RNGStatesTracker()


def get_rng_state_tracker() -> RNGStatesTracker:
    """This process's tracker."""
    return _tracker


def model_parallel_random_seed(seed: int | None = None) -> None:
    """Seed the global stream alike on the ranks that split a layer, and the tracker's default one differently."""
    hcg = get_hybrid_communicate_group()
    group = hcg.get_model_parallel_group()
    if seed is None:
        broadcast(drawn := from_array(np.array(np.random.randint(2**30))), group.ranks[0], group)
        seed = int(drawn)
    _tracker.reset()
    _tracker.add(MODEL_PARALLEL_RNG, seed + 1 + group.rank * hcg.get_pipe_parallel_world_size() + hcg.get_stage_id())
    set_seed(seed)
