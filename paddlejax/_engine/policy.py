"""When to compile. It goes by counts and sizes and never by the clock, so a seeded script always takes the same path.

Each call adds what it loses by lacking an executable to that executable's account. Once an account that has been
charged twice, taken eight times over, would pay for compiling, that starts in the background. The more variants of a
graph have come, the more an account must hold, up to the full price. The call that switches over is the one by which
the calls since should have taken almost half of the time of compiling. All times are estimates, in microseconds.
"""

from __future__ import annotations

from collections.abc import Hashable

from paddlejax._core import processor
from paddlejax._core.graph import Graph
from paddlejax._core.lru import Lru

HOST_SLOWDOWN = 6  # The host is about this many times slower than compiled code.
FREE_BUCKETS = 8  # Once sizes vary, so many buckets are compiled on sight,
FREE_CALLS = 32  # within so many calls. A size that comes later is rare, and can use a larger bucket.
# A recording is sure to wait at some call. A longer one would only take the cores from the compiler, so waits at once.
SLOW_STEP = min(60_000 * processor.cores(), 500_000)
_LARGE_WORK = 1_000_000  # Elements.
LARGE_READ = 1 << 16
LAUNCH = 75
STREAMING_DISCOUNT = 8
MANY_WEIGHTS = 64  # Recording their update takes longer than a launch on an accelerator.
_TRUST = 8  # A loop is expected to go on this many times as long as it has run.
_TRUSTED_VARIANTS = 4

# How many sizes have come for the graphs that have the same ops. Sizes that are attributes make a graph of their own.
_variants: Lru[int, int] = Lru(4096)


def host_time(steps: int, written: float) -> float:
    """XLA reads a large weight no faster than NumPy does, so only what is written counts."""
    return 25 * steps + written / 170


def is_streaming(host_time: float, weights: int) -> bool:
    """Whether a run is mostly the reading of so many weights, as one step of a decoder is.

    An executable then gains little, and a bucket less than its padding costs.
    """
    return weights / 7000 > host_time


def _full_price(op: str) -> int:
    """Gradients take longer to compile, those of windows most of all. They also gain the most, if they are used."""
    has_window = "conv" in op or "pool" in op
    usual, of_window = (25_000, 200_000) if op.endswith("_grad") else (10_000, 60_000)
    return of_window if has_window else usual


def cannot_wait(platform: str, elements: int, on_device: int = 0) -> bool:
    """Whether work on so many elements is compiled at once: the host is no match, or would have to fetch too many."""
    return platform != "cpu" and (elements >= _LARGE_WORK or on_device >= LARGE_READ)


class CompilePolicy:
    """The accounts of one graph."""

    def __init__(self, graph: Graph) -> None:
        ops = tuple([getattr(node.bound, "name", node.op) for node in graph.walk()])
        self._kind, self._compile_time = hash(ops), 50_000 + 10_000 * len(ops)
        self._full_price = 50_000 + sum(map(_full_price, ops))
        self._accounts: Lru[Hashable, tuple[int, float]] = Lru(4096)
        self.now = 0.0  # How long the host would have taken over all calls so far.

    def due(self) -> float:
        """The value of `now` at which a compile that starts is waited for."""
        return self.now + 0.4 * self._compile_time

    def is_new(self, signature: Hashable) -> bool:
        return self._accounts.get(signature) is None

    def earns_exact(self, signature: Hashable, host_time: float) -> bool:
        """Count a run on the host."""
        variants = _variants.put(self._kind, (_variants.get(self._kind) or 0) + self.is_new(signature))
        doubt = max(variants / _TRUSTED_VARIANTS, 1) ** 2
        return self._charge(signature, host_time - LAUNCH, min(self._compile_time / _TRUST * doubt, self._full_price))

    def earns_buckets(self, family: Hashable, host_time: float, failures: int) -> bool:
        """Count a run on the host that padding might have spared."""
        return self._charge(family, host_time - LAUNCH, self._compile_time / _TRUST * 4**failures)

    def earns_bucket(self, key: Hashable, host_time: float) -> bool:
        """Count a run that lacks its bucket. A graph of small arrays gains little, and must pay for each."""
        is_heavy = host_time * _TRUST**2 >= self._full_price
        return is_heavy or self._charge(key, host_time - LAUNCH, self._full_price / 2)

    def earns_closer(self, key: Hashable, host_time: float, excess: float, executables: int) -> bool:
        """Count a run in a bucket, which did `excess` more work than it would in the executable for `key`.

        This must pay in full, and twice as much as the one before, so that a service settles down.
        """
        price = self._full_price * 2 ** max(executables - FREE_BUCKETS, 0)
        return self._charge(key, host_time / HOST_SLOWDOWN * excess, price)

    def _charge(self, key: Hashable, loss: float, price: float) -> bool:
        runs, total = self._accounts.get(key) or (0, 0.0)
        runs, total = runs + 1, total + max(loss, 0)
        is_earned = runs >= 2 and total >= price
        self._accounts.put(key, (0, 0.0) if is_earned else (runs, total))
        return is_earned
