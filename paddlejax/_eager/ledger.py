"""When a recording has earned its compilation.

It goes by counts and sizes and never by the clock, so that a seeded script takes the same path on every run. Times are
estimates, in microseconds.
"""

from __future__ import annotations

from paddlejax._core.lru import Lru

_TRUST = 8  # A loop is expected to go on this many times as long as it has run.


class Ledger:
    """What XLA would have saved on each recording that ran on the host."""

    def __init__(self) -> None:
        self._total = 0.0
        self._accounts: Lru[int, tuple[int, float, float]] = Lru(4096)  # Runs, credit, and the total at the last run.
        self._waiting: Lru[int, int] = Lru(4096)  # How many recordings of each family have not been compiled.

    def note(self, digest: int, family: int, ops: int, written: int, letdowns: int) -> str | None:
        """Count a run, and give the reason to compile, if any.

        Recordings of one `family` have the same ops. `letdowns` executables were hardly used.
        """
        saved = 25 * ops + written / 170  # XLA reads a large weight no faster than NumPy does.
        runs, credit, before = self._accounts.get(digest) or (0, 0.0, self._total)
        self._total += saved
        waiting = max((self._waiting.get(family) or 0) + (not runs), 1)
        # One of many shapes, which comes again only by chance, must pay in full.
        share = min(saved / (self._total - before), 1 / waiting)
        runs, credit = runs + 1, credit + saved * (max(min(4 * share, 1) * _TRUST, 1) if runs else 1)
        is_earned = runs >= 2 + letdowns and credit >= (50_000 + 10_000 * ops) * (1 + letdowns)
        self._accounts.put(digest, (0, 0.0, self._total) if is_earned else (runs, credit, self._total))
        self._waiting.put(family, waiting - is_earned)
        return f"it came {runs} times" if is_earned else None
