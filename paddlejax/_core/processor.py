"""What this machine's processor offers."""

from __future__ import annotations

import functools
import os
import re
from pathlib import Path


@functools.cache
def features() -> tuple[str, ...]:
    """Its instruction sets as Linux names them. Other systems give none."""
    try:
        text = Path("/proc/cpuinfo").read_text(encoding="latin-1")
    except OSError:
        return ()
    found = re.search(r"(?m)^(?:flags|Features)\s*:(.*)", text)
    return tuple(found[1].split()) if found else ()


def cores() -> int:
    """How many this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
