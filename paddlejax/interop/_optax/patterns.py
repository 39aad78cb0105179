"""Short patterns that pick some parameters from among others."""

from __future__ import annotations

import fnmatch
import glob
import re
from collections.abc import Sequence

from paddlejax.interop._optax.text import call, quoted


def mask_source(chosen: Sequence[str], among: Sequence[str]) -> str | None:
    """The source of a mask of the `chosen` paths, or None if they are all."""
    if not (others := sorted(set(among) - set(chosen))):
        return None
    masks = call("only", *_patterns(chosen, others)), call("all_but", *_patterns(others, chosen))
    return min(masks, key=len)


def _patterns(wanted: Sequence[str], unwanted: Sequence[str]) -> list[str]:
    left, patterns = list(wanted), []
    while left:
        safe = [each for each in _candidates(left[0]) if not any(map(_regex(each).match, unwanted))]
        patterns.append(best := max(safe, key=lambda each: sum(1 for _ in filter(_regex(each).match, left))))
        left = [path for path in left if not _regex(best).match(path)]
    return [quoted(each) for each in sorted(patterns)]


def _candidates(path: str) -> list[str]:
    """Patterns that match `path`, the plainest first. They cut only between names, or at a name's number."""
    parts = [glob.escape(each) for each in path.split(".")]
    starts = [".".join(parts[:count]) + "." for count in range(1, len(parts))]
    ends = ["." + ".".join(parts[-count:]) for count in range(1, len(parts))]
    whole = [f"*{end}" for end in ends] + [f"{start}*" for start in starts] + [".".join(parts)]
    whole += [f"*.{part}.*" for part in parts[1:-1] if not part.isdecimal()]
    whole += [f"{start}*{end}" for start in starts for end in ends]
    words = [f"*{word}*" for word in re.findall(r"[A-Za-z]{2,}", path) if word in ("norm", "bn", "ln", "bias")]
    unnumbered = [re.sub(r"(?<=[A-Za-z_])\d+", "*", each) for each in whole]
    return [each for each in dict.fromkeys(whole + words + unnumbered) if _regex(each).match(path)]


def _regex(pattern: str) -> re.Pattern[str]:
    return re.compile(fnmatch.translate(pattern))
