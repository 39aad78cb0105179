"""Short ways to write the syntax that rewriting inserts."""

from __future__ import annotations

import ast
from typing import Any

RUNTIME = "_jit_"  # Rewritten code's name for `_runtime`.


def load(name: str) -> ast.Name:
    return ast.Name(name, ast.Load())


def call(owner: str, method: str, *arguments: Any) -> ast.Call:
    nodes = [each if isinstance(each, ast.expr) else ast.Constant(each) for each in arguments]
    return ast.Call(ast.Attribute(load(owner), method, ast.Load()), nodes, [])


def parameters_named(*names: str) -> ast.arguments:
    return ast.arguments([], [ast.arg(name) for name in names], None, [], [], None, [])


def deferred(expression: ast.expr, *parameters: str) -> ast.Lambda:
    return ast.Lambda(parameters_named(*parameters), expression)


def define(name: str, parameters: ast.arguments, body: list[Any]) -> ast.FunctionDef:
    function: Any = ast.parse(f"def {name}(): pass").body[0]  # Its fields differ between Python releases.
    function.args, function.body = parameters, body
    return function


def at(place: ast.AST, node: Any) -> Any:
    """`node`, on the first line of `place`, which tracebacks then show."""
    node = ast.copy_location(node, place)
    if node.end_lineno != node.lineno:
        node.end_lineno, node.end_col_offset = node.lineno, node.col_offset
    return node
