"""Translates the expressions of one function, by the values that they were seen to have."""

from __future__ import annotations

import ast
import builtins
import contextlib
import copy
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import ModuleType
from typing import cast

import numpy as np

from paddlejax import nn
from paddlejax._eager.tensor import Tensor
from paddlejax.interop._port import leaves
from paddlejax.interop._port.context import Context, Member, attribute_name, local_name
from paddlejax.interop._port.observing import LIBRARIES
from paddlejax.interop._port.sites import Argument, Layout, Site, Spelling, spelt, uniform
from paddlejax.interop._port.sources import is_inner
from paddlejax.interop._port.trees import (
    Unportable,
    Varies,
    identifier,
    is_dtype,
    literal,
    parsed,
    reach,
    steps_of,
    unportable,
)
from paddlejax.interop._port.units import Unit
from paddlejax.interop._port.values import Seen, has_tensors, home_of, tensors_in
from paddlejax.nn.layer.container import _Dict
from paddlejax.nn.layer.layers import Layer

_PLAIN = (Seen, Layer, bool, int, float, complex, str, slice, range, np.generic, np.ndarray, Iterator, type(None))
_ALWAYS_RUN = (ast.Tuple, ast.List, ast.Dict, ast.BinOp, ast.UnaryOp, ast.Subscript)
_TENSOR_ATTRIBUTES = {"T": "{x}.T", "mT": "{x}.mT", "real": "{x}.real", "imag": "{x}.imag"}


class Expressions:
    def __init__(self, context: Context, unit: Unit) -> None:
        self.context, self.unit, self.layouts = context, unit, context.layouts
        self.values = unit.values
        self.locals = unit.source.locals | set(unit.frames[0].arguments)
        self.before: list[ast.stmt] | None = None  # What must run before this statement, where there is room for any.

    def call(self, node: ast.Call) -> ast.expr:
        raise NotImplementedError

    def varies(self, node: ast.AST) -> bool:
        return self.context.units.varies(self.unit, node)

    def where(self, node: ast.AST) -> str:
        return f"{self.unit.source.file}:{getattr(node, 'lineno', self.unit.source.tree.lineno)}"

    def expression(self, node: ast.expr) -> ast.expr:
        """What does not depend on the input, and has no translation, becomes its value."""
        values = self.values[node]
        if isinstance(node, ast.Constant):
            return ast.Constant(node.value)
        if isinstance(node, ast.Starred):
            return ast.Starred(self.iterable(node.value), ast.Load())
        if isinstance(node, ast.Slice) or any(type(each) is ast.Slice for each in getattr(node, "elts", ())):
            return self._each_part(node)
        if not values:
            return parsed(f"unreached({self.where(node)!r})")
        if all(each is values[0] for each in values):
            is_none = values[0] is None and not isinstance(node, ast.Call)
            if is_none or (isinstance(values[0], bool) and not self.varies(node)):
                return ast.Constant(cast("bool | None", values[0]))
        if isinstance(node, ast.Subscript) and all(type(each) is tuple and not each for each in values):
            return ast.Tuple([], ast.Load())
        if self._is_constant_array(node):
            array = uniform(values, self.unit.owners[node], f"`{ast.unparse(node)}`")
            name = getattr(node, "attr", getattr(node, "id", "array"))
            return parsed(literal(array) if _is_literal(array) else self.context.stored(name, np.asarray(array)))
        try:
            return self._translated(node)
        except Exception as cause:
            error = unportable(cause, node)
            if isinstance(error, Varies) or self.varies(node) or not all(map(_is_literal, values)):
                raise error from None
            return self.setting(node)

    def _is_constant_array(self, node: ast.expr) -> bool:
        """Whether it names a NumPy array from outside the function. As an attribute, `jit` would trace it."""
        is_outer = isinstance(node, ast.Attribute) or (isinstance(node, ast.Name) and node.id not in self.locals)
        are_arrays = all(isinstance(x, np.ndarray) and x.ndim and x.dtype.kind in "biufc" for x in self.values[node])
        return is_outer and are_arrays and not self.varies(node)

    def setting(self, node: ast.expr) -> ast.expr:
        """The value as a literal or, where it has a name or differs between instances, as an attribute."""
        values, owners, kind = self.values[node], self.unit.owners[node], self.unit.kind
        try:
            value = uniform(values, owners, f"`{ast.unparse(node)}`")
            if not (kind and isinstance(node, ast.Attribute) and type(value) in (int, float)):
                return parsed(literal(value))
        except Varies:
            if not kind:
                raise
        assert kind
        table, name = dict(zip(owners, values)), getattr(node, "attr", getattr(node, "id", "setting"))
        taken = {key for key, each in kind.settings.items() if repr(each) != repr(table)}
        taken |= {name for x in kind.instances if hasattr(x, name) and getattr(x, name) is not table.get(id(x))}
        kind.settings[name := identifier(name, taken)] = table
        return self.context.needing(parsed(f"self.{attribute_name(name)}"), Member(kind, name))

    @contextlib.contextmanager
    def conditionally(self, is_so: bool = True) -> Iterator[None]:
        """For code that may not run, or runs again, so that no part of it can go before its statement."""
        outer, self.before = self.before, None if is_so else self.before
        try:
            yield
        finally:
            self.before = outer

    def _each_part(self, node: ast.AST) -> ast.expr:
        """The same syntax, with its parts translated."""
        new = copy.copy(node)
        with self.conditionally(not isinstance(node, _ALWAYS_RUN)):
            for name, field in ast.iter_fields(node):
                parts = [self._part(node, name, each) for each in (field if isinstance(field, list) else [field])]
                setattr(new, name, parts if isinstance(field, list) else parts[0])
        return cast(ast.expr, new)

    def _part(self, node: ast.AST, name: str, part: object) -> object:
        if isinstance(part, ast.expr):
            if isinstance(getattr(part, "ctx", None), ast.Store):
                return self.target(part)
            if isinstance(part, ast.FormattedValue) or name == "format_spec":
                return self._each_part(part) if name != "format_spec" else part
            return {"iter": self.iterable, "ifs": self.condition}.get(name, self.expression)(part)
        if isinstance(part, ast.arg):
            return ast.arg(local_name(part.arg))
        return self._each_part(part) if isinstance(part, ast.comprehension | ast.arguments | ast.keyword) else part

    def target(self, node: ast.expr) -> ast.expr:
        if isinstance(node, ast.Name):
            return ast.Name(local_name(node.id), ast.Store())
        owners = self.values[node.value] if isinstance(node, ast.Subscript | ast.Attribute) else []
        if any(isinstance(each, Seen | Layer) for each in owners):
            raise Unportable("it unpacks into a tensor or a layer")
        return self._each_part(node)

    def _translated(self, node: ast.expr) -> ast.expr:
        values = self.values[node]
        match node:
            case ast.Name(name):
                return self._name(name, values)
            case ast.Attribute(owner, name):
                return self.attribute(node, owner, name)
            case ast.Subscript(base) if has_tensors([each for each in self.values[base] if isinstance(each, Seen)]):
                return self._indexed(node)
            case ast.Subscript(base, index) if isinstance(self.values[base][0], Layer):
                return self._item(base, index, values)
            case ast.Call():
                return self.call(node)
            case ast.BoolOp():
                return self._either(node, self.expression)
            case ast.IfExp():
                return self._choice(node)
            case ast.BinOp(left, _, right) | ast.Compare(left, [_], [right]):
                return self._operator(node, left, right)
            case ast.UnaryOp(ast.Not(), operand):
                return ast.UnaryOp(ast.Not(), self.condition(operand))
            case ast.UnaryOp(op, operand) if has_tensors(values):
                text = ast.unparse(ast.UnaryOp(op, ast.Name("{x}")))
                return self.spelt(node, Spelling(text, Layout.ELEMENTWISE), {"x": self.argument(operand, "x")})
            case ast.Yield() | ast.YieldFrom() | ast.Await():
                raise Unportable("a generator has no counterpart")
        return self._each_part(node)

    def _name(self, name: str, values: Sequence[object]) -> ast.expr:
        value = values[0]
        if isinstance(value, ModuleType) and value.__name__.partition(".")[0] in LIBRARIES:
            return self.context.module(value.__name__)
        if name in self.locals:
            if strange := [each for each in values if not _is_portable(each)]:
                raise Unportable(f"`{name}` is a {type(strange[0]).__name__}, which has no counterpart")
            return ast.Name(local_name(name), ast.Load())
        if value is getattr(builtins, name, ...):
            return ast.Name(name, ast.Load())
        if callable(value) and home_of(value).partition(".")[0] in LIBRARIES and hasattr(value, "__name__"):
            return ast.Attribute(self.context.module(home_of(value).lstrip("_")), value.__name__, ast.Load())
        if value is Tensor:
            return parsed("jax.Array")
        if isinstance(tensor := self.unit.source.function.__globals__.get(name), Tensor):
            return parsed(self.context.array(name, tensor))
        raise Unportable(f"`{name}` has no counterpart")

    def attribute(self, node: ast.expr, owner: ast.expr, name: str) -> ast.expr:
        owners, values = self.values[owner], self.values[node]
        if isinstance(owners[0], Seen):
            if name in ("shape", "_shape"):
                return self.shape(owner)
            if name in _TENSOR_ATTRIBUTES:
                return self.spelt(node, Spelling(_TENSOR_ATTRIBUTES[name]), {"x": self.argument(owner, "x")})
            if name not in ("ndim", "size", "dtype", "_dtype"):
                raise Unportable(f"`Tensor.{name}` has no counterpart")
            return ast.Attribute(self._unread(owner), name.lstrip("_"), ast.Load())
        if isinstance(owners[0], Layer):
            return self.member(owner, name, values)
        if values[0] is Tensor:
            return parsed("jax.Array")
        if isinstance(owners[0], tuple | dict) and not callable(values[0]):  # A named tuple, or a dict with fields.
            place = name if isinstance(owners[0], dict) else [each is values[0] for each in owners[0]].index(True)
            return parsed(f"x[{place!r}]", x=self.expression(owner))
        if is_dtype(owners[0]):
            raise Unportable("dtypes have other attributes in JAX")
        return ast.Attribute(self.expression(owner), name, ast.Load())

    def _unread(self, node: ast.expr) -> ast.expr:
        """An array, or the variable that holds it."""
        match code := self.expression(node):
            case ast.Subscript(variable, ast.Constant(value)) if value is ...:
                return variable
        return code

    def shape(self, tensor: ast.expr) -> ast.expr:
        """In Paddle's order."""
        code = ast.Attribute(self.layouts.taken(self._unread(tensor), self.values[tensor], False), "shape", ast.Load())
        vars(code)["ranks"] = {each.ndim for each in tensors_in(self.values[tensor])}
        return code

    def member(self, owner: ast.expr, name: str, values: Sequence[object]) -> ast.expr:
        """An attribute of a layer."""
        layers = list({id(each): each for each in self.values[owner] if isinstance(each, Layer)}.values())
        is_tensor = uniform([isinstance(each, Seen) for each in values], self.unit.owners[owner], f"`{name}`")
        if leaf := self.context.leaf(layers[0]):
            for path, (weight, order) in leaf.paths.items():
                if is_tensor and weight is getattr(layers[0], name):
                    back = f".transpose{tuple(np.argsort(order).tolist())}" if order else ""
                    return parsed(f"x{reach(steps_of(path))}[...]{back}", x=self.expression(owner))
        if leaves.runs_as(layers[0], nn.Sequential) and name in layers[0]._sub_layers:
            return parsed(f"x.layers[{list(layers[0]._sub_layers).index(name)}]", x=self.expression(owner))
        if isinstance(layers[0], _Dict) and name in layers[0]._table and not self.context.is_class(layers[0]):
            return parsed(f"x[{name!r}]{'[...]' * is_tensor}", x=self.expression(owner))
        if not all(map(self.context.is_class, layers)) or not all(map(_is_portable, values)):
            raise Unportable(f"`{name}` of a {type(layers[0]).__name__} has no counterpart")
        if has_tensors(values) and isinstance(getattr(type(layers[0]), name, None), property):
            raise Unportable(f"the property `{name}` computes a tensor")
        members = [Member(self.context.units.kind_of(each), name) for each in layers]
        code = self.context.needing(ast.Attribute(self.expression(owner), attribute_name(name), ast.Load()), *members)
        return parsed("not x" if name == "training" else "x[...]" if is_tensor else "x", x=code)

    def _item(self, base: ast.expr, index: ast.expr, values: Sequence[object]) -> ast.expr:
        container, keys = self.values[base][0], self.values[index]
        assert isinstance(container, Layer)
        items = self.expression(base) if isinstance(container, _Dict) else self.iterable(base)
        if keys and isinstance(keys[0], str) and isinstance(container, nn.Sequential | nn.LayerList):
            code = parsed(f"x[{list(container._sub_layers).index(str(self.argument(index).constant))}]", x=items)
        else:
            code = ast.Subscript(items, self.expression(index), ast.Load())
        is_part = isinstance(index, ast.Slice) and isinstance(container, nn.Sequential)
        return parsed("nnx.Sequential(*x)" if is_part else "x[...]" if isinstance(values[0], Seen) else "x", x=code)

    def iterable(self, node: ast.expr) -> ast.expr:
        """Something whose items are taken."""
        code, values = self.expression(node), self.values[node]
        if values and isinstance(values[0], Seen):
            return self.layouts.taken(code, values, False)
        layer = values[0] if values else None
        if isinstance(layer, nn.Sequential) or (isinstance(layer, nn.LayerList) and self.context.is_class(layer)):
            return parsed("x.layers", x=code)
        return self.view(node, "keys") if isinstance(layer, nn.LayerDict | nn.ParameterDict) else code

    def view(self, table: ast.expr, part: str) -> ast.expr:
        """The keys, values or items of a `LayerDict` in its order, which an `nnx.Dict` loses by being sorted."""
        orders = [list(each._table) for each in self.values[table] if isinstance(each, _Dict)]
        if all(each == sorted(each) for each in orders):
            return parsed(f"x.{part}()", x=self.expression(table))
        keys = literal(tuple(uniform(orders, self.unit.owners[table], "the order of its keys")))
        item = {"values": "x[key]", "items": "(key, x[key])"}.get(part)
        return parsed(f"[{item} for key in {keys}]" if item else keys, x=self.expression(table))

    def index(self, node: ast.Subscript) -> tuple[ast.expr, bool, bool]:
        """A tensor's index, whether it is for channels-last, and whether the part that it picks is."""
        tensors = list(tensors_in(self.values[node.value]))
        parts = node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]
        codes = [self.layouts.taken(self.expression(each), self.values[each], False) for each in parts]
        kinds = "".join(map(self.kind_of_index, parts))
        ranks = {each.ndim for each in tensors}
        if ranks == {2} and re.fullmatch(r"(::|\.)\++", kinds) and self.layouts.is_wanted_last(self.values[node]):
            rows, columns = codes[:2] if kinds[0] == ":" else [ast.Slice(), ast.Slice()]
            return _shortest([rows, *codes[-kinds.count("+") :], columns], 0), False, True
        if len(ranks) == 1 and re.fullmatch(r"[:.][:.0]*", kinds) and self.layouts.is_last(tensors):
            rank, gap = ranks.pop(), kinds.find(".") % (len(kinds) + 1)
            missing = rank - len(kinds.replace(".", ""))
            codes[gap : gap + 1] = [ast.Slice() for _ in range(missing)]
            kinds = kinds[:gap] + ":" * missing + kinds[gap + 1 :]
            return _shortest([codes[0], *codes[2:], codes[1]], rank), True, kinds[1] == ":"
        if isinstance(node.slice, ast.Tuple):
            return ast.Tuple(codes, ast.Load()), False, False
        is_list = any(type(each) is list for each in self.values[node.slice])
        return parsed("jnp.array(x)", x=codes[0]) if is_list else codes[0], False, False

    def kind_of_index(self, part: ast.expr) -> str:
        """One character: `:` for a slice, `.` for an ellipsis, `0` for an integer, `+` for a new axis, or `?`."""
        types = {slice} if isinstance(part, ast.Slice) else {type(each) for each in self.values[part]}
        return {slice: ":", type(...): ".", int: "0", type(None): "+"}.get(types.pop(), "?") if len(types) == 1 else "?"

    def _indexed(self, node: ast.Subscript) -> ast.expr:
        base = self._unread(node.value)
        index, takes_last, gives_last = self.index(node)
        base = self.layouts.taken(base, self.values[node.value], takes_last)
        return self.layouts.given(ast.Subscript(base, index, ast.Load()), self.values[node], gives_last)

    def _operator(self, node: ast.BinOp | ast.Compare, left: ast.expr, right: ast.expr) -> ast.expr:
        x, y, values = ast.Name("{x}"), ast.Name("{y}"), self.values[node]
        text = ast.unparse(ast.BinOp(x, node.op, y) if isinstance(node, ast.BinOp) else ast.Compare(x, node.ops, [y]))
        if any(isinstance(each, Seen) for each in values):
            spelling = Spelling(text, Layout.PLAIN if "@" in text else Layout.ELEMENTWISE)
            return self.spelt(node, spelling, {"x": self.argument(left, "x"), "y": self.argument(right, "y")})
        operands = [self.values[each][0] for each in (left, right)]
        if all(type(each) is list and not has_tensors(each) for each in operands) and self.varies(node):
            # A shape is a list in Paddle, and a tuple in JAX.
            text = "[*{x}, *{y}]" if "+" in text else text.format(x="tuple({x})", y="tuple({y})")
        parts = {"x": self._unread(left) if " is " in text else self.expression(left), "y": self.expression(right)}
        return parsed(text.format(x="x", y="y"), **parts)

    def condition(self, node: ast.expr) -> ast.expr:
        """An expression of which only the truth counts."""
        if isinstance(node, ast.BoolOp):
            return self._either(node, self.condition)
        return ast.Constant(truth) if (truth := self._truth(node)) is not None else self.expression(node)

    def _truth(self, node: ast.expr) -> bool | None:
        """If it is the same for every input."""
        if not self.values[node] or self.context.units.truth_varies(self.unit, node):
            return None
        truths = {isinstance(each, np.ndarray) or bool(each) for each in self.values[node]}
        return truths.pop() if len(truths) == 1 else None

    def _either(self, node: ast.BoolOp, translate: Callable[[ast.expr], ast.expr]) -> ast.expr:
        parts: list[ast.expr] = []
        for part in node.values:
            truth = self._truth(part)
            if truth is isinstance(node.op, ast.Or) and translate == self.condition:
                parts = [ast.Constant(truth)]
                break
            if truth is not isinstance(node.op, ast.And) or (part is node.values[-1] and translate != self.condition):
                with self.conditionally():
                    parts.append(translate(part))
            if truth is isinstance(node.op, ast.Or):
                break
        return (
            ast.BoolOp(node.op, parts) if parts[1:] else parts[0] if parts else ast.Constant(type(node.op) is ast.And)
        )

    def _choice(self, node: ast.IfExp) -> ast.expr:
        if isinstance(test := self.condition(node.test), ast.Constant):
            return self.expression(node.body if test.value else node.orelse)
        with self.conditionally():
            parts = {"test": test, "yes": self.expression(node.body), "no": self.expression(node.orelse)}
        if any(isinstance(each, Seen) for each in self.values[node.test]):
            return parsed("lax.cond(test.reshape(()), lambda: yes, lambda: no)", **parts)
        return parsed("yes if test else no", **parts)

    def argument(self, node: ast.expr, name: str = "an argument") -> Argument:
        return Argument(
            self.values[node], self.unit.owners[node], self.varies(node), lambda: self.expression(node), name
        )

    def spelt(
        self, node: ast.expr, spelling: Spelling, arguments: dict[str, Argument], defaults: Mapping[str, object] = {}
    ) -> ast.expr:
        site = Site(arguments, self.values[node], self.context.kernels.name_of)
        return spelt(spelling, site, defaults, self.layouts, self._named)

    def _named(self, code: ast.expr) -> ast.expr:
        if not any(isinstance(each, ast.Call | ast.BinOp) for each in ast.walk(code)):
            return code
        has_effect = any(hasattr(each, "has_effect") for each in ast.walk(code))
        if not has_effect and (isinstance(code, ast.List | ast.Tuple) or getattr(code, "attr", "") == "shape"):
            return code  # Each use picks some of its items.
        if self.before is None:
            if has_effect:
                raise Unportable("a layer's result is needed twice here; give it a name")
            return code
        self.locals.add(name := identifier("y", self.locals))
        self.before.append(ast.Assign([ast.Name(name, ast.Store())], code))
        return ast.Name(name, ast.Load())


def _is_portable(value: object) -> bool:
    if isinstance(value, list | tuple | dict):
        return all(map(_is_portable, value.values() if isinstance(value, dict) else value))
    is_data = type(value).__module__ == "builtins" and not callable(value) and not isinstance(value, ModuleType)
    return is_data or isinstance(value, _PLAIN) or is_inner(value) or is_dtype(value)


def _is_literal(value: object) -> bool:
    try:
        return bool(literal(value))
    except Unportable:
        return False


def _shortest(index: list[ast.expr], rank: int) -> ast.expr:
    """An index without the whole slices that go without saying."""
    while len(index) > 1 and ast.unparse(index[-1]) == ":":
        index.pop()
    if len(index) == rank and all(ast.unparse(each) == ":" for each in index[:-1]):
        index[:-1] = [ast.Constant(...)]
    return ast.Tuple(index, ast.Load()) if index[1:] else index[0]
