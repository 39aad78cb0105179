"""Calls that Paddle 2.6 takes and 3.3 refuses or misreads. Importing this lets the unambiguous ones through."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from paddlejax import nn, optimizer, tensor
from paddlejax._core.errors import InvalidType
from paddlejax._eager.tensor import Tensor

Function = Callable[..., object]
Arguments = tuple[tuple[object, ...], dict[str, object]]


@dataclass
class Tail:
    """Paddle 2's positional parameters from `start` on, which counts `self`. The first argument there tells."""

    start: int
    names: str
    is_older: Callable[[object], bool] | None = None

    def __call__(self, args: tuple[object, ...], kwargs: dict[str, object]) -> Arguments:
        if len(args) <= self.start or (self.is_older and not self.is_older(args[self.start])):
            return args, kwargs
        names, rest = self.names.split(), args[self.start :]
        if len(rest) > len(names) or not kwargs.keys().isdisjoint(names[: len(rest)]):
            raise InvalidType(f"after {self.start} arguments come only {', '.join(names)}, each once")
        return args[: self.start], kwargs | {name: each for name, each in zip(names, rest) if name != "_"}


def _renamed(**names: str) -> Callable[..., Arguments]:
    return lambda args, kwargs: (args, {names.get(key, key): each for key, each in kwargs.items()})


def _with_bool_mask(args: tuple[object, ...], kwargs: dict[str, object]) -> Arguments:
    """Where a branch is a number, Paddle 2's `where` takes a mask of any dtype."""
    if args and isinstance(mask := args[0], Tensor) and mask._dtype.kind != "b":
        has_number = any(isinstance(each, int | float) for each in (*args[1:], *kwargs.values()))
        return (mask != 0 if has_number else mask, *args[1:]), kwargs
    return args, kwargs


def _is_a(*kinds: type) -> Callable[[object], bool]:
    return lambda argument: isinstance(argument, kinds)


_ATTRS = "weight_attr bias_attr"
_NONE = type(None)
# A `_` is a hint, which does nothing.
_METHODS: Mapping[tuple[type, str], Callable[..., Arguments]] = {
    **{(x, "__init__"): Tail(8, f"padding_mode {_ATTRS} data_format") for x in (nn.Conv1D, nn.Conv2D, nn.Conv3D)},
    (nn.GroupNorm, "__init__"): Tail(4, f"{_ATTRS} data_format name"),
    (nn.LayerNorm, "__init__"): Tail(3, f"{_ATTRS} name"),
    (nn.Embedding, "__init__"): Tail(4, "sparse weight_attr name", _is_a(bool)),
    (nn.Dropout, "__init__"): Tail(2, "axis mode name", lambda axis: not isinstance(axis, bool)),
    (optimizer.AdamW, "__init__"): Tail(
        7, "lr_ratio apply_decay_param_fun grad_clip lazy_mode multi_precision name", lambda x: type(x) is not bool
    ),
    (Tensor, "__init__"): Tail(5, "name stop_gradient"),
    (Tensor, "numpy"): Tail(1, "_"),
    (Tensor, "reconstruct_from_"): Tail(2, "_"),
    **{
        (nn.LayerList, name): _renamed(sublayer="member", sublayers="members")
        for name in ("append", "extend", "insert")
    },
    (nn.LayerDict, "update"): _renamed(sublayers="members"),
    (nn.ParameterList, "append"): _renamed(parameter="member"),
}
_TENSOR_FUNCTIONS: Mapping[str, Callable[..., Arguments]] = {
    **{f"logical_{name}": Tail(2, "out name", _is_a(Tensor, _NONE)) for name in ("and", "or", "xor")},
    "logical_not": Tail(1, "out name", _is_a(Tensor, _NONE)),
    "median": Tail(3, "name", lambda mode: mode not in ("avg", "min")),
    "round": Tail(1, "name", _is_a(str, _NONE)),
    "where": _with_bool_mask,
}
_NN_FUNCTIONS: Mapping[str, Callable[..., Arguments]] = {
    "dropout": Tail(4, "mode name", _is_a(str)),
    "embedding": Tail(3, "sparse name", _is_a(bool)),
}


def _accept(owner: object, name: str, convert: Callable[..., Arguments]) -> None:
    function: Function = getattr(owner, name)

    @functools.wraps(function)
    def either(*args: object, **kwargs: object) -> object:
        args, kwargs = convert(args, kwargs)
        return function(*args, **kwargs)

    setattr(owner, name, either)


for (_owner, _name), _convert in _METHODS.items():
    _accept(_owner, _name, _convert)
for _name, _convert in _TENSOR_FUNCTIONS.items():
    _accept(tensor, _name, _convert)
    _accept(Tensor, _name, _convert)
for _name, _convert in _NN_FUNCTIONS.items():
    _accept(nn.functional, _name, _convert)
