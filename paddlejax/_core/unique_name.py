"""Names that count up by prefix, as in `linear_0`. Optimizer checkpoints are keyed by them."""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Iterator

from paddlejax._core.errors import Unimplemented


class UniqueNameGenerator:
    """The counts so far, and a prefix for every name."""

    def __init__(self, prefix: str | None = None) -> None:
        self.prefix, self.ids = prefix or "", Counter[str]()

    def __call__(self, key: str) -> str:
        self.ids[key] += 1
        return f"{self.prefix}{key}_{self.ids[key] - 1}"


_current = [UniqueNameGenerator()]


def generate(key: str) -> str:
    """`key_0`, then `key_1`, and so on."""
    return _current[0](key)


def switch(
    new_generator: UniqueNameGenerator | None = None, new_para_name_checker: None = None
) -> tuple[UniqueNameGenerator, None]:
    """Count afresh, or go on from the pair that an earlier call returned. Its second half is always None here."""
    if new_para_name_checker is not None:
        raise Unimplemented("switch takes no checker of parameter names")
    old, _current[0] = _current[0], new_generator or UniqueNameGenerator()
    return old, None


@contextlib.contextmanager
def guard(new_generator: str | bytes | UniqueNameGenerator | None = None) -> Iterator[None]:
    """Count afresh inside a `with` block; a string becomes the prefix of every name."""
    if isinstance(new_generator, (str, bytes)):
        new_generator = UniqueNameGenerator(new_generator if isinstance(new_generator, str) else new_generator.decode())
    current, (old, _) = _current, switch(new_generator)
    try:
        yield
    finally:
        current[0] = old  # No global: a generator that waits inside is closed at exit, when those are gone.
