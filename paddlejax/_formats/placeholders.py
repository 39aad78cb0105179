"""What stands for a pickled object that only its own code could build."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, NoReturn

from paddlejax._core.errors import InvalidType, printable


@dataclass(eq=False, repr=False)
class Pickled:
    """What a pickle says of an object: that it is the global `module.name`, or else what `maker(*args)` gives."""

    module: str
    name: str
    maker: object = None
    args: tuple[object, ...] = ()
    kwargs: dict[str, object] = field(default_factory=dict)
    is_new: bool = False  # The call is of `maker.__new__`.
    state: object = None

    def __str__(self) -> str:
        return f"{self.module}.{self.name}"


class Placeholder:
    """An object from a checkpoint, without its class. `paddle.save` writes it back as it was.

    It has the object's attributes, and is a dict, a list or a tuple if that was one. `pickled` has all else.
    """

    __slots__ = ()
    pickled: Pickled

    def __repr__(self) -> str:
        # An enum's member, and a class that a function rebuilds, are named by the arguments.
        details = [printable(text)[:80] for text in map(_brief, self.pickled.args[:4]) if text]
        return f"<placeholder for {printable(str(self.pickled))}{'(' + ', '.join(details) + ')' if details else ''}>"

    def __getattr__(self, name: str) -> Any:
        if name == "pickled" or name.startswith("__"):
            raise AttributeError(name)
        state = self.pickled.state  # With slots it is a pair. Dicts of settings often give items as attributes.
        for holder in (*(state[:2] if type(state) is tuple else [state]), self):
            if isinstance(holder, dict) and name in holder:
                return holder[name]
        raise AttributeError(f"{self!r} has no attribute {name!r}: loading never runs code from a file")


def _brief(argument: object) -> str:
    if isinstance(argument, Placeholder):
        return str(argument.pickled)
    return repr(argument) if type(argument) in (str, float) or (type(argument) is int and abs(argument) < 2**64) else ""


class Object(Placeholder):
    __slots__ = ("__dict__", "__weakref__", "pickled")

    def __array__(self, *args: object, **kwargs: object) -> NoReturn:
        raise InvalidType(f"{self!r} has no elements: loading never runs code from a file")


class Dict(Placeholder, dict[object, object]):
    __slots__ = ("__dict__", "pickled")
    __hash__ = object.__hash__  # type: ignore[assignment]


class List(Placeholder, list[object]):
    __slots__ = ("__dict__", "pickled")
    __hash__ = object.__hash__  # type: ignore[assignment]


class Tuple(Placeholder, tuple[object, ...]):
    def __hash__(self) -> int:
        try:
            return tuple.__hash__(self)
        except TypeError:
            return id(self)


def placeholder(pickled: Pickled, kind: type[Placeholder] = Object) -> Placeholder:
    """A named tuple is told by the arguments of its `__new__`. The names of its fields are not in the file."""
    result = Tuple(pickled.args) if kind is Object and pickled.is_new and pickled.args else kind()
    result.pickled = pickled  # type: ignore[misc]
    set_state(result, pickled.state)
    return result


def set_state(item: Placeholder, state: object) -> None:
    item.pickled.state = state
    attributes = state[-1] if type(state) is tuple and len(state) == 2 and state[0] is None else state  # Only slots.
    if isinstance(attributes, dict) and isinstance(item, (Object, Dict, List)):
        item.__dict__ = attributes


def named(module: str, name: str) -> Placeholder:
    """What is pickled as a reference to that class, function or constant."""
    return placeholder(Pickled(module, name))


def instance(module: str, name: str, /, **attributes: object) -> Placeholder:
    """What is pickled as an instance of that class."""
    return placeholder(Pickled(module, name, named(module, name), is_new=True, state=attributes))
