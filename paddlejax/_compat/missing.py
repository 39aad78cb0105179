"""The names that Paddle has and we lack, as `tools/list_coverage.py` lists them. Using one says so."""

from __future__ import annotations

from pathlib import Path
from typing import NoReturn

from paddlejax import nn, optimizer
from paddlejax._eager.tensor import Tensor

LIST = Path(__file__).with_suffix(".txt")
CLASSES = {"paddle.Tensor": Tensor, "paddle.nn.Layer": nn.Layer, "paddle.optimizer.Optimizer": optimizer.Optimizer}
# By the name of their module or class.
MISSING = {owner: names for owner, *names in map(str.split, LIST.read_text(encoding="ascii").splitlines())}


def absence(owner: str, name: str) -> AttributeError:
    """The error for a name that a module or class does not have."""
    if name in MISSING.get(owner, ()):
        return AttributeError(f"{owner}.{name} is part of Paddle, but paddlejax does not have it")
    return AttributeError(f"module {owner!r} has no attribute {name!r}")


class _Absent:
    """A member that `hasattr` denies, and that an instance or a subclass may set."""

    def __init__(self, owner: str, name: str) -> None:
        self._place = owner, name

    def __get__(self, instance: object, kind: type) -> NoReturn:
        raise absence(*self._place)


for _owner, _kind in CLASSES.items():
    for _name in set(MISSING[_owner]).difference(dir(_kind)):
        setattr(_kind, _name, _Absent(_owner, _name))
