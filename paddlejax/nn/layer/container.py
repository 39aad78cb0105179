"""Layers that hold other layers, or parameters, by position or by key."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from paddlejax._core.errors import InvalidArgument
from paddlejax.nn.layer.layers import Layer

__all__ = ["LayerDict", "LayerList", "ModuleDict", "ModuleList", "ParameterDict", "ParameterList", "Sequential"]


class _Container(Layer):
    _holds_layers = True

    @property
    def _table(self) -> Any:
        return self._sub_layers if self._holds_layers else self._parameters

    def _put(self, key: str, member: Any) -> None:
        (self.add_sublayer if self._holds_layers else self.add_parameter)(key, member)

    def __len__(self) -> int:
        return len(self._table)


class _List(_Container):
    __init__: Callable[..., None]

    def _key(self, index: Any) -> Any:
        if isinstance(index, str):
            return index
        if not -len(self) <= (index := operator.index(index)) < len(self):
            raise IndexError(f"index {index} is out of range for {len(self)} members")
        return list(self._table)[index]

    def _renumber(self, members: list[Any]) -> None:
        self._table.clear()
        self.extend(members)

    def __getitem__(self, index: Any) -> Any:
        return type(self)(list(self)[index]) if isinstance(index, slice) else self._table[self._key(index)]

    def __setitem__(self, index: Any, member: Any) -> None:
        self._put(self._key(index), member)

    def __delitem__(self, index: Any) -> None:
        members = list(self)
        del members[index]
        self._renumber(members)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._table.values())

    def append(self, member: Any) -> Any:
        """Add one at the end."""
        key = len(self)
        while str(key) in self._table:  # A Sequential keeps its keys after a deletion.
            key += 1
        self._put(str(key), member)
        return self

    def extend(self, members: Iterable[Any]) -> Any:
        """Add several at the end."""
        for member in list(members):
            self.append(member)
        return self

    def insert(self, index: int, member: Any) -> Any:
        """Add one before `index`."""
        if not -len(self) <= index <= len(self):
            raise AssertionError(f"index {index} is out of range for {len(self)} members")
        self._renumber([*list(self)[:index], member, *list(self)[index:]])
        return self


class _Dict(_Container):
    def __getitem__(self, key: str) -> Any:
        return self._table[key]

    def __setitem__(self, key: str, member: Any) -> None:
        self._put(key, member)

    def __delitem__(self, key: str) -> None:
        del self._table[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._table)

    def __contains__(self, key: str) -> bool:
        return key in self._table

    def keys(self) -> Any:
        """The keys, in order of insertion."""
        return self._table.keys()

    def values(self) -> Any:
        """The members, in order of insertion."""
        return self._table.values()

    def items(self) -> Any:
        """Pairs of key and member."""
        return self._table.items()

    def pop(self, key: str) -> Any:
        """Remove one and return it."""
        return self._table.pop(key)

    def clear(self) -> None:
        """Remove all."""
        self._table.clear()

    def update(self, members: Any) -> None:
        """Add from a mapping, or from pairs."""
        for pair in members.items() if isinstance(members, (Mapping, _Dict)) else members:
            if len(pair) != 2:
                raise InvalidArgument(f"expected pairs of key and member, got {len(pair)} items")
            self._put(*pair)


class Sequential(_List):
    """Calls its layers in turn. Give layers, pairs of name and layer, or one ordered dict.

    >>> net = nn.Sequential(nn.Linear(3, 4), nn.ReLU())
    >>> net(paddle.ones([5, 3])).shape, net[1]
    (paddle.Size([5, 4]), ReLU())
    """

    def __init__(self, *layers: Any) -> None:
        super().__init__()
        if len(layers) == 1 and isinstance(layers[0], Mapping):
            layers = tuple(layers[0].items())
        named = layers and isinstance(layers[0], (list, tuple))
        for name, layer in layers if named else ((str(place), each) for place, each in enumerate(layers)):
            self.add_sublayer(name, layer)

    def __getitem__(self, index: Any) -> Any:
        return type(self)(*list(self)[index]) if isinstance(index, slice) else super().__getitem__(index)

    def __delitem__(self, index: Any) -> None:
        del self._sub_layers[self._key(index)]

    def forward(self, input: Any) -> Any:
        for layer in self._sub_layers.values():
            input = layer(input)
        return input


class LayerList(_List):
    """A list whose layers are registered, as those in a plain list are not. It has no `forward`: loop over it.

    >>> blocks = nn.LayerList([nn.Linear(3, 3) for _ in range(2)])
    >>> list(blocks.state_dict())
    ['0.weight', '0.bias', '1.weight', '1.bias']
    """

    def __init__(self, sublayers: Iterable[Layer] | None = None) -> None:
        super().__init__()
        self.extend(() if sublayers is None else sublayers)

    def __iadd__(self, sublayers: Iterable[Layer]) -> Any:
        return self.extend(sublayers)

    def __add__(self, other: Iterable[Layer]) -> LayerList:
        return LayerList([*self, *other])

    def pop(self, key: Any) -> Any:
        """Remove a layer, or a slice of them, and return it."""
        removed = self[key]
        del self[key]
        return removed


class LayerDict(_Dict):
    """An ordered dict whose layers are registered.

    >>> list(nn.LayerDict({"head": nn.Linear(3, 4)}).state_dict())
    ['head.weight', 'head.bias']
    """

    def __init__(self, sublayers: Any = None) -> None:
        super().__init__()
        self.update(sublayers or ())


class ParameterList(_List):
    """A list whose parameters are registered, as those in a plain list are not.

    >>> list(nn.ParameterList([paddle.create_parameter([3], "float32")]).state_dict())
    ['0']
    """

    _holds_layers = False

    def __init__(self, parameters: Iterable[Any] | None = None) -> None:
        super().__init__()
        self.extend(() if parameters is None else parameters)


class ParameterDict(_Dict):
    """An ordered dict whose parameters are registered."""

    _holds_layers = False

    def __init__(self, parameters: Any = None) -> None:
        super().__init__()
        self.update(parameters or ())


ModuleList, ModuleDict = LayerList, LayerDict
