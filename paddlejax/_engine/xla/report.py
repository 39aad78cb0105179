"""Every executable is made through `build`, which keeps a record of what was compiled and why."""

from __future__ import annotations

import logging
import textwrap
import time
from collections import Counter, deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

import jax
import numpy as np

from paddlejax._core.errors import user_line
from paddlejax._core.lru import Lru
from paddlejax._core.memory import release_free_memory
from paddlejax._engine import background
from paddlejax._engine.xla import disk_cache
from paddlejax._engine.xla.disk_cache import Compiled

if TYPE_CHECKING:
    from paddlejax._engine.bound import BoundOp


class Compilation(NamedTuple):
    """One executable: what it runs, why and where it was wanted, and how long it took to compile or to load."""

    what: str
    why: str
    seconds: float
    from_disk: bool
    line: str

    def __str__(self) -> str:
        verb = "loaded" if self.from_disk else "compiled"
        return f"{verb} in {self.seconds:.2f} s: {self.what}, since {self.why}, at {self.line}"


class Reason(NamedTuple):
    text: str
    line: str
    is_asked: bool = False  # By the user, who then needs no warning.


_MANY = 32  # Compiles from one line. Buckets settle down before that.
_ASKED = "ahead"  # What those that were asked for are counted under.
_counts: Counter[str] = Counter()
_last_attributes: Lru[int, Sequence[tuple[str, Mapping[str, object]]]] = Lru(64)  # By the names of a graph's ops.
_history: deque[Compilation] = deque(maxlen=1000)


def compile_report() -> list[Compilation]:
    """The last 1,000 executables that this process made, oldest first. Each prints as one line.

    It waits for any that are being compiled in the background.
    """
    background.wait()
    return list(_history)


def compiled_ahead() -> int:
    """How many of the executables that were asked for had to be compiled, and could not be loaded."""
    return _counts[_ASKED]


def summary(ops: Iterable[str]) -> str:
    """`3 ops (2 add, 1 relu)`."""
    counts = Counter(ops)
    commonest = [f"{count} {name}" for name, count in counts.most_common(4)] + (["..."] if len(counts) > 4 else [])
    return f"{counts.total()} {'op' if counts.total() == 1 else 'ops'} ({', '.join(commonest)})"


def reason(why: str, types: Sequence[jax.ShapeDtypeStruct], before: Sequence[jax.ShapeDtypeStruct]) -> Reason:
    """With the inputs that differ from those of the graph's last executable, or else the first few."""

    def spelt(arrays: Sequence[jax.ShapeDtypeStruct]) -> str:
        return ", ".join(f"{each.dtype}{list(each.shape)}" for each in arrays[:3]) or "no inputs"

    arrays = jax.tree.leaves(types)
    if changed := [(new, old) for new, old in zip(arrays, jax.tree.leaves(before)) if new != old]:
        return Reason("{}, on {} after {}".format(why, *map(spelt, zip(*changed))), user_line())
    return Reason(f"{why}, on {spelt([each for each in arrays if each.shape] or arrays)}", user_line())


def with_change(why: Reason, ops: Sequence[BoundOp]) -> Reason:
    """With the attributes in which a new graph's ops differ from those of the last graph like it."""
    before = _last_attributes.get(key := hash(tuple([op.name for op in ops]))) or ()
    _last_attributes.put(key, [(op.cache_key, op.attributes) for op in ops])
    changes = {
        f"op `{op.name}`{op.line and f' at {op.line}'}: {name} was {_brief(old[name])}, now {_brief(value)}": None
        for op, (old_key, old) in zip(ops, before)
        if op.cache_key != old_key
        for name, value in op.attributes.items()
        if name in old and repr(old[name]) != repr(value)
    }
    return why._replace(text="; ".join([why.text, *list(changes)[:3]]))


def _brief(value: object) -> str:
    plain = value.tolist() if isinstance(value, np.ndarray) else list(value) if isinstance(value, tuple) else value
    return textwrap.shorten(str(plain), 60, placeholder=" ...")


def build(
    key: str | None, devices: Sequence[jax.Device], compile: Callable[[], Compiled], what: str, why: Reason
) -> Compiled:
    """The executable under `key` on disk, or else a new one, which is stored there unless `key` is None."""
    start = time.perf_counter()
    executable = stored = disk_cache.load(key, devices) if key else None
    if not executable:
        executable = compile()
        if key:
            disk_cache.store(key, executable)
        if time.perf_counter() - start > 1:
            release_free_memory()
    _history.append(Compilation(what, why.text, time.perf_counter() - start, stored is not None, why.line))
    _counts[_ASKED if why.is_asked else why.line] += stored is None
    if stored is None and not why.is_asked and _counts[why.line] == _MANY:
        advice = "compile_report() lists them; it helps to keep to a few sizes and values"
        logging.getLogger("paddlejax").warning(
            "%s has compiled %d times, last since %s. %s", why.line, _MANY, why.text, advice
        )
    logging.getLogger("paddlejax").info("%s", _history[-1])
    return executable
