"""Lines of Python."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

_WIDTH = 112  # Inside `apply` and its `with`.


def tuple_of(parts: Iterable[str]) -> str:
    parts = list(parts)
    return f"({parts[0]},)" if len(parts) == 1 else f"({', '.join(parts)})"


def indented(lines: Iterable[str]) -> list[str]:
    return [line and f"    {line}" for line in lines]


def function_lines(signature: str, body: Sequence[str], results: Sequence[str]) -> list[str]:
    return ["", f"def {signature}:", *indented([*body, f"return {tuple_of(results)}"]), ""]


def wrapped(head: str, arguments: Sequence[str], tail: str = "") -> list[str]:
    """A call on one line, or else with its arguments on one, or else with each on its own."""
    joined = ", ".join(arguments)
    if len(line := f"{head}({joined}){tail}") <= _WIDTH:
        return [line]
    inner = [joined] if len(joined) + 4 <= _WIDTH else [f"{each}," for each in arguments]
    return [f"{head}(", *indented(inner), f"){tail}"]
