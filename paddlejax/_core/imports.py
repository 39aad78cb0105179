"""Lets an upper layer add to a package that is imported on first use, without that package knowing of it."""

from collections.abc import Callable

listeners: list[Callable[[str], None]] = []


def announce(package: str) -> None:
    """Such a package calls this with its name, as the last thing that it does."""
    for listener in listeners:
        listener(package)
