"""One call of a Paddle function in the user's code, as a spelling sees it."""

from __future__ import annotations

import ast
import functools
import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple, TypeVar

from paddlejax.interop._port.layouts import Layouts
from paddlejax.interop._port.trees import Unportable, Varies, dtype_text, is_dtype, literal, parsed
from paddlejax.interop._port.values import Seen, defaults_of, has_tensors, tensors_in
from paddlejax.tensor._exports import _ALIASES

Result = TypeVar("Result")
_HINTS = ("name", "inplace", "device", "place", "pin_memory", "backend", "sparse")  # They change no result.


class Layout(Enum):
    """How an operation treats channels-last operands."""

    PLAIN = auto()  # It takes Paddle's layout.
    ELEMENTWISE = auto()
    AXES = auto()  # Its first operand may have either, and its axes are renumbered.
    IMAGE = auto()  # It is spelt for channels-last.


class Spelling(NamedTuple):
    """A function of the `Site` that gives source, or a pattern with the names of parameters in braces."""

    text: str | Callable[[Site], str]
    layout: Layout = Layout.PLAIN


def uniform(values: Sequence[Result], owners: Sequence[int], what: str) -> Result:
    """The one value that all have."""
    keys = [repr(each) if _is_plain(each) else id(each) for each in values]
    if len(set(keys)) == 1:
        return values[0]
    groups = dict(zip(owners, keys))
    if len(set(zip(owners, keys))) == len(groups):
        raise Varies(f"{what} differs between layers", groups)
    raise Unportable(f"{what} changes from call to call")


def _is_plain(value: object) -> bool:
    if isinstance(value, list | tuple):
        return all(map(_is_plain, value))
    try:
        return bool(literal(value))
    except Unportable:
        return False


@dataclass
class Argument:
    """What was passed in each call, and by which layer. In a format string it stands for its code."""

    values: Sequence[object]
    owners: Sequence[int]
    varies: bool = False  # With the input.
    source: Callable[[], ast.expr] | None = None
    name: str = "an argument"

    def __format__(self, spec: str) -> str:
        return f"_{self.name}_"

    @functools.cached_property
    def code(self) -> ast.expr:
        if self.source and not (self.name == "dtype" and isinstance(self.values[0], str)):
            return self.source()
        return parsed((dtype_text if self.name == "dtype" and self.constant else literal)(self.constant))

    def always(self, measure: Callable[[object], Result]) -> Result:
        """What `measure` gives for every value."""
        return uniform([measure(each) for each in self.values], self.owners, self.name)

    @property
    def constant(self) -> object:
        if self.varies and not self.is_none:
            raise Unportable(f"{self.name} depends on the input")
        return self.always(lambda value: value)

    @property
    def integers(self) -> list[int]:
        value = self.constant
        return [int(str(each)) for each in (value if isinstance(value, list | tuple | range) else [value])]

    @property
    def is_none(self) -> bool:
        return self.always(lambda value: value is None)

    @property
    def is_list(self) -> bool:
        return self.always(lambda value: isinstance(value, list | tuple))

    @property
    def tensors(self) -> list[Seen]:
        return list(tensors_in(self.values))

    @property
    def ndim(self) -> int:
        return self.always(lambda value: next(tensors_in(value)).ndim)


@dataclass
class Site:
    """A spelling reads arguments as attributes. It must read all that do not have their default values."""

    arguments: dict[str, Argument]
    results: Sequence[object]
    kernel: Callable[[str], str]  # Gives the name of an op's kernel in the port.
    last: bool = False  # The operands are channels-last.
    gives_last: bool = False
    is_wanted_last: bool = False  # The result is.
    read: set[str] = field(default_factory=set)

    def __getattr__(self, name: str) -> Argument:
        self.read.add(name)
        return self.arguments[name]

    def __getitem__(self, name: str) -> object:
        return self.moved(name) if name in ("axis", "dim") else getattr(self, name)

    @property
    def first(self) -> Argument:
        return getattr(self, next(iter(self.arguments)))

    def moved(self, name: str = "axis") -> str:
        """An argument that is an axis or several, for the operand's layout."""
        axis = getattr(self, name)
        if axis.is_none:
            return "None"
        if not self.last:
            return f"tuple({axis})" if axis.is_list else f"{axis}"
        numbers = axis.integers
        ndim = self.first.ndim if min(numbers, default=0) < 0 else 0
        moved = [-1 if n == 1 else max(n - 1, 0) for n in (n + ndim * (n < 0) for n in numbers)]
        return literal(tuple(moved) if axis.is_list else moved[0])

    def require_plain(self, unless: bool = False) -> None:
        """Ask to be called again with the operands in Paddle's layout."""
        if self.last and not unless:
            raise _NeedsPlain


class _NeedsPlain(Exception):
    pass


def bound(function: object, args: Sequence[Argument], kwargs: Mapping[str, Argument]) -> dict[str, Argument]:
    """The arguments by the function's own names, with those that were left out."""
    assert callable(function)
    parameters, owners = inspect.signature(function).parameters, [*args, *kwargs.values()][0].owners
    names, args = list(parameters), list(args)
    for place, parameter in enumerate(parameters.values()):
        is_sizes = parameter.name in ("shape", "shape_or_dtype", "repeat_times", "dims")
        is_spread = is_sizes and len(args) > place + 1 and type(args[place + 1].values[0]) is int
        if is_spread or parameter.kind is parameter.VAR_POSITIONAL:
            args[place:] = [_listed(args[place:], owners)]
    given = dict(zip(names, args))
    for key, each in kwargs.items():
        given[next((name for name in (key, *_ALIASES.get(key, ())) if name in names), key)] = each
    for name, default in defaults_of(function).items():
        given.setdefault(name, Argument([default] * len(owners), owners))
    arguments = {name: given[name] for name in [*names, *given] if name in given}
    for name, each in arguments.items():
        each.name = name
    return arguments


def _listed(items: Sequence[Argument], owners: Sequence[int]) -> Argument:
    values = [[each.values[call] for each in items] for call in range(len(owners))]
    return Argument(values, owners, any(x.varies for x in items), lambda: ast.List([x.code for x in items], ast.Load()))


def spelt(
    spelling: Spelling,
    site: Site,
    defaults: Mapping[str, object],
    layouts: Layouts,
    name: Callable[[ast.expr], ast.expr],
) -> ast.expr:
    """The site's code, with any changes of layout. `name` puts a value that is needed twice into a variable."""
    operands = [each for each in site.arguments.values() if not all(map(_is_scalar, each.values))]
    principal = operands if spelling.layout is Layout.ELEMENTWISE else [site.first]
    for each in principal:
        if each.tensors and each.source:
            _ = each.code  # Translating an operand decides its layout.
    site.is_wanted_last = layouts.is_wanted_last(site.results)
    has_axis = "axis" in site.arguments and any(each is not None for each in site.arguments["axis"].values)
    is_transparent = spelling.layout is Layout.ELEMENTWISE and not has_axis and _keeps_shape(operands, site.results)
    if spelling.layout is Layout.IMAGE:
        site.last = "data_format" not in site.arguments or not str(site.data_format.constant).endswith("C")
    elif spelling.layout is not Layout.PLAIN and not is_transparent:
        site.last = layouts.is_last([each.values for each in principal]) and _ranks_agree(principal, site, spelling)
    try:
        text = _text(spelling, site)
    except _NeedsPlain:
        site.last = False
        text = _text(spelling, site)
    for key, each in site.arguments.items():
        if key not in site.read and key not in _HINTS and (key not in defaults or each.constant != defaults[key]):
            raise Unportable(f"this value of {key} has no counterpart")
    parts = {}
    for key, each in site.arguments.items():
        if uses := len(re.findall(rf"\b_{key}_\b", text)):
            code, last = each.code, site.last and any(each is other for other in principal)
            if is_transparent and each is operands[0]:
                for pair in zip(each.values, site.results):
                    layouts.unite(pair)
            elif last and spelling.layout is Layout.ELEMENTWISE and (missing := _missing_axes(each, site)):
                plain = layouts.taken(code, each.values, False)
                code = parsed(f"jnp.moveaxis(x[{'None, ' * (missing - 1)}], 0, -1)".replace("[]", ""), x=plain)
            else:
                code = layouts.taken(code, each.values, last)
            parts[f"_{key}_"] = name(code) if uses > 1 else code
    code = parsed(text, **parts)
    return code if is_transparent else layouts.given(code, site.results, site.gives_last)


def _text(spelling: Spelling, site: Site) -> str:
    site.gives_last = site.last
    return spelling.text.format_map(site) if isinstance(spelling.text, str) else spelling.text(site)


def _is_scalar(value: object) -> bool:
    return (
        value.shape in ((), (1,)) if isinstance(value, Seen) else not has_tensors(value) and not hasattr(value, "ndim")
    )


def _keeps_shape(operands: Sequence[Argument], results: Sequence[object]) -> bool:
    pairs = zip(operands[0].values, results) if len(operands) == 1 else [(None, None)]
    return all(isinstance(x, Seen) and isinstance(y, Seen) and x.shape == y.shape for x, y in pairs)


def _missing_axes(operand: Argument, site: Site) -> int:
    return max(_gaps(operand, site))


def _gaps(operand: Argument, site: Site) -> set[int]:
    return {_ndim(y) - _ndim(x) for x, y in zip(operand.values, site.results) if not _is_scalar(x)}


def _ndim(value: object) -> int:
    return value.ndim if isinstance(value, Seen) else -100


def _ranks_agree(operands: Sequence[Argument], site: Site, spelling: Spelling) -> bool:
    """Whether one channels-last spelling serves all calls."""
    if spelling.layout is Layout.AXES:
        return all(each.ndim > 2 for each in site.first.tensors) or len({x.ndim for x in site.first.tensors}) == 1
    gaps = [_gaps(each, site) for each in operands]
    return all(len(each) == 1 and max(each) < 100 for each in gaps) and min(map(_ndim, site.results)) > 1


def is_same_dtype(site: Site) -> bool:
    """Whether each result had the dtype of the first operand."""
    return all(x.dtype == y.dtype for x, y in zip(site.first.tensors, tensors_in(site.results)))


def is_dtype_argument(argument: Argument) -> bool:
    return argument.always(lambda value: isinstance(value, str) or is_dtype(value))
