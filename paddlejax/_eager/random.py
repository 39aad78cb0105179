"""The global generator: a seed and a count of draws. Each draw gets a key, which its kernel turns into numbers."""

from __future__ import annotations

import contextlib
import operator
import os
import threading
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from paddlejax._core import settings
from paddlejax._core.errors import InvalidArgument
from paddlejax._eager.modes import modes
from paddlejax._eager.tensor import Tensor, from_number
from paddlejax.ops.draws import restart as restart_saved_draws

_WORD = np.dtype(np.uint32)
_MASK = (1 << 64) - 1


class GeneratorState(NamedTuple):
    """All that decides the numbers to come."""

    seed: int
    draws: int

    def current_seed(self) -> int:
        """The seed that was last set."""
        return self.seed


class Generator:
    """What `paddle.seed` returns. All devices and threads draw from that one, so `device` makes no difference."""

    def __init__(self, device: Any = None) -> None:
        self._lock = threading.RLock()  # A signal handler may draw too.
        self.manual_seed(int.from_bytes(os.urandom(4), "little"))

    def manual_seed(self, seed: int) -> Generator:
        """Start again from `seed`."""
        self.set_state(GeneratorState(operator.index(seed) & _MASK, 0))
        return self

    def initial_seed(self) -> int:
        """The seed that was last set."""
        return self._seed

    def get_state(self) -> GeneratorState:
        """A value that `set_state` returns to."""
        return GeneratorState(self._seed, self._draws)

    def set_state(self, state: Sequence[int]) -> None:
        """Go back to a result of `get_state`."""
        self._seed, self._draws = state


generator = Generator()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: setattr(generator, "_lock", threading.RLock()))


def scramble(x: int) -> int:
    """SplitMix64's output function."""
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 & _MASK
    x = (x ^ x >> 27) * 0x94D049BB133111EB & _MASK
    return x ^ x >> 31


def next_key(seed: int = 0) -> tuple[Tensor, Tensor]:
    """The two operands that a random kernel takes. A `seed` other than 0 gives a fixed key and draws nothing."""
    seed = seed or modes.seed
    if modes.builder is not None and not seed:
        return modes.builder.draw()
    if modes.draw is not None and not seed:
        return modes.draw()
    draws = 1
    if not seed:
        with generator._lock:
            seed = generator._seed
            draws = generator._draws = generator._draws + 1
    key = scramble(scramble(seed & _MASK) + draws * 0x9E3779B97F4A7C15 & _MASK)
    return from_number(key >> 32, _WORD), from_number(key & 0xFFFFFFFF, _WORD)


@contextlib.contextmanager
def fixed_seed(seed: int | None) -> Iterator[None]:
    """The ops inside have that seed as their own, if it is not 0 or None."""
    outer, modes.seed = modes.seed, seed or modes.seed
    try:
        yield
    finally:
        modes.seed = outer


def seed(seed: int) -> Generator:
    """Make the random numbers from now on repeatable. They are not the numbers that Paddle gives for that seed.

    >>> _, first = paddle.seed(7), paddle.rand([2])
    >>> _, second = paddle.seed(7), paddle.rand([2])
    >>> first.tolist() == second.tolist()
    True
    """
    settings.note_seed()
    restart_saved_draws(int(seed) & _MASK)
    return generator.manual_seed(int(seed))


def get_rng_state(device: Any = None) -> list[GeneratorState]:
    """The generator's state, in a list. Every `device` shares it."""
    return [generator.get_state()]


def set_rng_state(state_list: Sequence[Any], device: Any = None) -> None:
    """Go back to a result of `get_rng_state`."""
    if len(state_list) != 1 or not isinstance(state_list[0], (tuple, list)) or len(state_list[0]) != 2:
        raise InvalidArgument(f"state_list must be a result of get_rng_state, got {state_list!r}")
    generator.set_state(state_list[0])
