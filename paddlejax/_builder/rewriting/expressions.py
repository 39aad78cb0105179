"""Rewrites calls, logic and other expressions to go through `_runtime`. Operands that may be skipped become lambdas."""

from __future__ import annotations

import ast
import itertools
from typing import Any

from paddlejax._builder.rewriting import syntax
from paddlejax._builder.rewriting.nodes import RUNTIME, at, call, deferred, load

_TIED_TO_SCOPE = (ast.Yield, ast.YieldFrom, ast.Await, ast.NamedExpr)


def _comparison(left: ast.expr, op: ast.cmpop, right: ast.expr) -> ast.expr:
    method = {ast.Eq: "equal", ast.NotEq: "unequal", ast.In: "in_", ast.NotIn: "not_in"}.get(type(op))
    if isinstance(right, ast.Constant) and right.value is None:
        method = {ast.Is: "is_none", ast.IsNot: "is_not_none"}.get(type(op), method)
    return call(RUNTIME, method, left, right) if method else ast.Compare(left, [op], [right])


class Expressions(ast.NodeTransformer):
    def __init__(self, first_parameter: list[str]) -> None:
        self._first_parameter = first_parameter

    def visit(self, node: ast.AST) -> Any:
        if isinstance(node, (*syntax.SCOPES, ast.pattern)):
            return node
        method = getattr(self, f"_{type(node).__name__.lower()}", None)
        self.generic_visit(node)
        return at(node, new) if method and (new := method(node)) else node

    def _can_defer(self, *nodes: ast.expr) -> bool:
        return not syntax.contains(nodes, *_TIED_TO_SCOPE)

    def _call(self, node: ast.Call) -> None:
        match node:
            case ast.Call(ast.Name("super"), []) if self._first_parameter:
                node.args = [load("__class__"), *map(load, self._first_parameter)]
            case ast.Call(ast.Attribute(owner, "append") as method):
                method.value = at(owner, call(RUNTIME, "appended", owner))
                node.func = at(node, call(RUNTIME, "convert", method))
            case _:
                node.func = at(node, call(RUNTIME, "convert", node.func))

    def _boolop(self, node: ast.BoolOp) -> ast.expr | None:
        if not self._can_defer(*node.values[1:]):
            return None
        method = "and_" if isinstance(node.op, ast.And) else "or_"
        return call(RUNTIME, method, node.values[0], *map(deferred, node.values[1:]))

    def _unaryop(self, node: ast.UnaryOp) -> ast.expr | None:
        return call(RUNTIME, "not_", node.operand) if isinstance(node.op, ast.Not) else None

    def _ifexp(self, node: ast.IfExp) -> ast.expr | None:
        if not self._can_defer(node.body, node.orelse):
            return None
        return call(RUNTIME, "choose", node.test, deferred(node.body), deferred(node.orelse))

    def _compare(self, node: ast.Compare) -> ast.expr | None:
        if len(node.ops) == 1:
            return _comparison(node.left, node.ops[0], node.comparators[0])
        if not self._can_defer(*node.comparators):
            return None
        tests = [deferred(_comparison(load("a"), op, load("b")), "a", "b") for op in node.ops]
        return call(RUNTIME, "compare", node.left, *itertools.chain(*zip(tests, map(deferred, node.comparators))))

    def _listcomp(self, node: ast.ListComp) -> ast.expr | None:
        match node.generators:
            case [ast.comprehension(ast.Name(name), items, [], 0)]:
                # A closure in the element would see a variable of its own, where Python's share one.
                if not syntax.contains([node], *_TIED_TO_SCOPE, ast.Lambda, ast.GeneratorExp):
                    return call(RUNTIME, "collect", items, deferred(node.elt, name))
        return None

    def _formattedvalue(self, node: ast.FormattedValue) -> None:
        node.value = at(node.value, call(RUNTIME, "shown", node.value))

    def _if(self, node: ast.If) -> None:
        if isinstance(node.body[0], ast.Raise):  # A graph checks this when it runs, as it does an `assert`.
            node.test = at(node, call(RUNTIME, "refused", node.test))

    def _subscript(self, node: ast.Subscript) -> None:
        node.value = at(node, call(RUNTIME, "subscripted", node.value))

    def _withitem(self, node: ast.withitem) -> None:
        node.context_expr = at(node.context_expr, call(RUNTIME, "manager", node.context_expr))

    def _excepthandler(self, node: ast.ExceptHandler) -> None:
        node.body.insert(0, at(node, ast.Expr(call(RUNTIME, "caught"))))

    def _assert(self, node: ast.Assert) -> None:
        node.test = at(node, call(RUNTIME, "asserted", node.test))

    def _annassign(self, node: ast.AnnAssign) -> None:
        node.annotation, node.simple = ast.Constant(None), 0 if node.value else node.simple
