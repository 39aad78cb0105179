"""Each array refers to the home where it belongs, so a program uses as many devices as there are homes alive.

While that is one, `sole` is its home and no op has to look at its inputs. It is again once the last array elsewhere has
gone, as that of `x.cpu().numpy()` does at once.
"""

from __future__ import annotations

import threading
import weakref
from dataclasses import dataclass

Location = tuple[str, int]  # A device's kind and number.

CPU: Location = "cpu", 0


@dataclass(eq=False)
class Home:
    location: Location
    is_named: bool = False  # The user moved arrays there. Otherwise it was the current device when they were made.


sole: Home | None = None
_alive: weakref.WeakSet[Home] = weakref.WeakSet()
_lock = threading.RLock()


def find(location: Location, is_named: bool) -> Home:
    with _lock:
        for home in _alive:
            if (home.location, home.is_named) == (location, is_named):
                return home
        _alive.add(home := Home(location, is_named))
        weakref.finalize(home, _count).atexit = False
        _count()
        return home


def _count() -> None:
    global sole
    with _lock:
        alive = list(_alive)
        is_one = len({home.location for home in alive}) == 1
        sole = min(alive, key=lambda home: home.is_named) if is_one else None
