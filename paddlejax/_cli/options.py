"""Options that give a value for each input of a program."""

from __future__ import annotations

import argparse
from collections.abc import Iterable
from typing import Any

from paddlejax._core.errors import InvalidArgument


def named_integers(text: str) -> tuple[str, list[int]]:
    name, _, numbers = text.rpartition("=")
    parts = numbers.replace("x", ",").split(",")
    if not all(part.strip().isdecimal() for part in parts):
        raise argparse.ArgumentTypeError(f"expected whole numbers with commas between them, got {numbers!r}")
    return name, list(map(int, parts))


def by_input(option: str, pairs: Iterable[tuple[str, Any]], names: list[str]) -> dict[str, list[Any]]:
    """The values of an option for each input. The name may be left out where there is only one."""
    grouped: dict[str, list[Any]] = {name: [] for name in names}
    for name, value in pairs:
        if (name := name or (names[0] if len(names) == 1 else "")) not in grouped:
            raise InvalidArgument(f"{option} needs NAME= with one of the inputs {names}, got {name!r}")
        grouped[name].append(value)
    return grouped
