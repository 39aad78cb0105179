"""Local rewrites that make generated code read as a person would write it."""

from __future__ import annotations

import ast
import copy
import functools
import inspect
from collections.abc import Sequence
from typing import cast

from paddlejax.interop._port import helpers
from paddlejax.interop._port.trees import AS_TUPLE, VARIABLE, Rewriter, Tree, parsed, substituted

_METHOD_DEFAULTS = {"axis": "None", "keepdims": "False", "dtype": "None", "ddof": "0"}
_METHODS = ["sum", "mean", "prod", "max", "min", "all", "any", "argmax", "argmin", "std", "var", "uniform", "normal"]
_SAME_AS_DEFAULT = {"bias_init": "nnx.initializers.zeros", "scale_init": "nnx.initializers.ones"}
_NEGATED = {ast.Is: ast.IsNot, ast.IsNot: ast.Is, ast.Eq: ast.NotEq, ast.NotEq: ast.Eq, ast.In: ast.NotIn}


def simplified(tree: Tree) -> Tree:
    return _Simplifier().applied(tree)


@functools.cache
def parameters_of(name: str) -> dict[str, str | None] | None:
    """For a function or class of JAX, Flax or the helpers, the source of each parameter's default."""
    try:
        found = functools.reduce(getattr, name.split("."), helpers)
        function = inspect.getattr_static(found, "__init__") if isinstance(found, type) else found
        parameters = list(inspect.signature(cast(type, function)).parameters.values())[isinstance(found, type) :]
    except (AttributeError, TypeError, ValueError):
        return None
    spelt = {x.name: None if x.default is x.empty else repr(x.default) for x in parameters if x.kind < x.VAR_KEYWORD}
    spelt |= {"reduce": "jnp.mean"} if "reduce" in spelt else {}
    return spelt | {key: each for key, each in _SAME_AS_DEFAULT.items() if isinstance(found, type)}


def _number(node: ast.AST | None) -> int | None:
    try:
        return value if type(value := ast.literal_eval(cast(ast.expr, node))) is int else None
    except (ValueError, TypeError):
        return None


def _is_display(node: ast.AST) -> bool:
    return isinstance(node, ast.List | ast.Tuple) and not any(isinstance(each, ast.Starred) for each in node.elts)


def _is_shape(node: ast.AST) -> bool:
    match node:
        case ast.Attribute(_, "shape") | ast.Subscript(ast.Attribute(_, "shape"), ast.Slice()):
            return True
    return False


def _moved(node: ast.AST) -> tuple[ast.expr, int] | None:
    """The operand of a change of layout, with 1 for one to channels-last and -1 for one back."""
    match node:
        case ast.Call(ast.Attribute(ast.Name("jnp"), "moveaxis"), [operand, source, target]):
            if (_number(source), _number(target)) in ((1, -1), (-1, 1)):
                return operand, cast(int, _number(source))
    return None


def _order(node: ast.AST) -> tuple[ast.expr, list[int]] | None:
    match node:
        case ast.Call(ast.Attribute(operand, "transpose"), args) if args and None not in (
            axes := [*map(_number, args)]
        ):
            return operand, cast("list[int]", axes)
    return None


def _move(direction: int, rank: int) -> list[int]:
    return [0, *range(2, rank), 1] if direction == 1 else [0, rank - 1, *range(1, rank - 1)]


def _transposed(operand: ast.expr, first: Sequence[int], then: Sequence[int]) -> ast.expr:
    order = [first[axis] for axis in then]
    return operand if order == sorted(order) else parsed(f"x.transpose{tuple(order)}", x=operand)


def _flattened(items: Sequence[ast.expr]) -> list[ast.expr]:
    flat: list[ast.expr] = []
    for item in items:
        match item:
            case ast.Starred(ast.List(parts) | ast.Tuple(parts)):
                flat += parts
            case ast.Starred(ast.Call(ast.Name("tuple" | "list"), [inner])):
                flat.append(ast.Starred(inner, ast.Load()))
            case ast.Starred(ast.Subscript(shape, ast.Slice(None, stop, None))) if (
                _is_shape(shape) and _number(stop) == 1
            ):
                flat.append(ast.Subscript(shape, ast.Constant(0), ast.Load()))
            case _:
                flat.append(item)
    return flat


class _Simplifier(Rewriter):
    def rewritten(self, node: ast.AST) -> ast.AST:
        match node:
            case ast.List() | ast.Tuple():
                node.elts = _flattened(node.elts)
            case ast.UnaryOp(ast.Not(), ast.UnaryOp(ast.Not(), operand)):
                return operand
            case ast.UnaryOp(ast.Not(), ast.Constant(value)):
                return ast.Constant(not value)
            case ast.UnaryOp(ast.Not(), ast.Compare(left, [op], [right])) if type(op) in _NEGATED:
                return ast.Compare(left, [_NEGATED[type(op)]()], [right])
            case ast.BinOp(left, ast.Add() | ast.Mult() as op, right) if _number(right) == isinstance(op, ast.Mult):
                return left if not isinstance(left, ast.List) else node
            case ast.BinOp(left, ast.Add(), ast.Tuple([])):
                return left
            case ast.IfExp(_, yes, no) if ast.dump(yes) == ast.dump(no):
                return yes
            case ast.Assign([ast.Tuple()], ast.Call(ast.Name("list"), [items])):
                node.value = items
            case ast.Subscript(ctx=ast.Load()):
                return self._subscript(node)
            case ast.Assign([ast.Tuple(names)], ast.Attribute(value, "shape")) if moved := _moved(value):
                if moved[1] == -1 and len(names) > 2 and not any(isinstance(each, ast.Starred) for each in names[:2]):
                    names.append(names.pop(1))
                    node.value = ast.Attribute(moved[0], "shape", ast.Load())
            case ast.Call():
                return self._call(node)
            case ast.ListComp(item, [ast.comprehension(ast.Name("x"), ast.ListComp() as inner, [])]) if _moved(item):
                inner.elt = simplified(substituted(item, {"x": inner.elt}))
                return inner
            case ast.Lambda(ast.arguments([], [ast.arg(name)]), ast.Name(result)) if name == result:
                return parsed("nnx.identity")
            case ast.Lambda(ast.arguments([], [ast.arg(name)]), ast.Call(function, [ast.Name(first)], keywords)):
                others = {each.id for x in (function, *keywords) for each in ast.walk(x) if isinstance(each, ast.Name)}
                if name == first and name not in others:
                    return ast.Call(parsed("partial"), [function], keywords) if keywords else function
        return node

    def _subscript(self, node: ast.Subscript) -> ast.expr:
        base, index = node.value, node.slice
        limits = [index.lower, index.upper, index.step] if isinstance(index, ast.Slice) else [index]
        numbers = list(map(_number, limits))
        if any(number is None and limit is not None for number, limit in zip(numbers, limits)):
            return node
        key = slice(*numbers) if isinstance(index, ast.Slice) else cast(int, numbers[0])
        if isinstance(base, ast.List | ast.Tuple) and _is_display(base):
            part = base.elts[key]
            return type(base)(part, ast.Load()) if isinstance(part, list) else part
        match base:
            case ast.Tuple(items) | ast.List(items):  # With a starred item, before which the places are known.
                known = [isinstance(each, ast.Starred) for each in items].index(True)
                if isinstance(key, int) and 0 <= key < known:
                    return items[key]
                if isinstance(key, slice) and key == slice(key.start, None) and 0 <= (key.start or 0) <= known:
                    return ast.Tuple(items[key], ast.Load())
            case ast.Call(ast.Name("tuple"), [inner]):
                return ast.Subscript(inner, index, ast.Load()) if isinstance(key, int) else node
            case ast.Attribute(value, "shape") if (moved := _moved(value)) and moved[1] == -1:
                if len(ranks := vars(base).get("ranks", ())) == 1:
                    rank = next(iter(ranks))
                    axes = [*range(rank)][key]
                    places = [_move(-1, rank)[axis] for axis in (axes if isinstance(axes, list) else [axes])]
                    if isinstance(axes, int):
                        return parsed(f"x.shape[{-1 if axes == 1 else places[0]}]", x=moved[0])
                    if places and places == list(range(places[0], places[-1] + 1)):
                        return parsed(f"x.shape[{places[0] or ''}:{places[-1] + 1}]", x=moved[0])
        return node

    def _call(self, node: ast.Call) -> ast.expr:
        node.args = _flattened(node.args)
        name = ast.unparse(node.func) if isinstance(node.func, ast.Name | ast.Attribute) else ""
        match node.func, node.args:
            case ast.Name(), [ast.List(items) | ast.Tuple(items)] if name in ("tuple", AS_TUPLE):
                return ast.Tuple(items, ast.Load())
            case ast.Name(), [inner] if name == AS_TUPLE or (name == "tuple" and _is_shape(inner)):
                return inner
            case ast.Name(), [ast.Subscript(variable)] if name == VARIABLE:
                return variable
            case ast.Name("float"), [ast.Constant(float()) | ast.UnaryOp(_, ast.Constant(float())) as number]:
                return number
            case ast.Name("list" | "tuple"), [ast.Call(ast.Name("list" | "tuple"), [inner])]:
                node.args = [inner]
            case ast.Attribute(_, "reshape"), [ast.Tuple([_, *_] as items)]:
                node.args = items
        if (outer := _moved(node)) and (inner_move := _moved(outer[0])) and outer[1] != inner_move[1]:
            return inner_move[0]
        if outer and (order := _order(outer[0])):
            return _transposed(*order, _move(outer[1], len(order[1])))
        if (order := _order(node)) and (inner_move := _moved(order[0])):
            return _transposed(inner_move[0], _move(inner_move[1], len(order[1])), order[1])
        if name != "partial":
            defaults = parameters_of(name) or (_METHOD_DEFAULTS if name.rpartition(".")[2] in _METHODS else {})
            node = copy.copy(node)
            node.keywords = [x for x in node.keywords if ast.unparse(x.value) != defaults.get(x.arg or "")]
        return node
