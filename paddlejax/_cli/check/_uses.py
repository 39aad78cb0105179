"""Finds the places where code names Paddle's API, through any import or alias."""

from __future__ import annotations

import ast
from collections import deque
from collections.abc import Iterator
from typing import Any

from paddlejax._cli.check._api import Use, exports, missing_members

Scope = dict[str, str]  # A variable, and the dotted name in `paddle` that it stands for.

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)


def find(tree: ast.Module, names: Scope) -> Iterator[Use]:
    """The uses in a module, whose global `names` this updates."""
    pending: deque[tuple[Any, Scope]] = deque([(tree, names)])
    while pending:
        node, scope = pending.popleft()
        kind = type(node)
        children: list[Any] = []
        if kind is ast.Import or kind is ast.ImportFrom:
            yield from _imports(node, scope)
        elif kind is ast.Call and (name := _dotted(node.func, scope)):
            yield Use(node.lineno, name, call=node)
            children = [*node.args, *node.keywords]
        elif kind is ast.Attribute and isinstance(node.ctx, ast.Load) and (name := _dotted(node, scope)):
            yield Use(node.lineno, name)
        elif kind is ast.Name:
            if isinstance(node.ctx, ast.Store):
                scope.pop(node.id, None)
        elif kind is ast.Assign:
            # `paddle = None` is the fallback for a failed import, and hides nothing.
            is_none = isinstance(node.value, ast.Constant) and node.value.value is None
            children = [] if is_none else [node.value, *node.targets]
            if isinstance(target := node.targets[0], ast.Name) and (name := _dotted(node.value, scope)):
                yield Use(node.lineno, name)
                scope[target.id], children = name, []
        elif kind in _FUNCTIONS:
            scope.pop(getattr(node, "name", ""), None)
            children = [*getattr(node, "decorator_list", ()), node.args]
            pending.append(((node,), scope))  # The body runs later, and sees the imports below it.
        elif kind is tuple:
            own = {each.arg for each in ast.iter_child_nodes(node[0].args) if isinstance(each, ast.arg)}
            scope = {key: value for key, value in scope.items() if key not in own}
            children = node[0].body if isinstance(node[0].body, list) else [node[0].body]
        elif kind is ast.ClassDef:
            for method in (each for each in node.body if isinstance(each, _FUNCTIONS)):
                parts = [*getattr(method, "decorator_list", ()), method.args, (method,)]
                pending.extend((part, scope) for part in parts)  # A method does not see the class's own names.
            outer, scope = scope, dict(scope)
            outer.pop(node.name, None)
            children = [each for each in ast.iter_child_nodes(node) if not isinstance(each, _FUNCTIONS)]
        elif kind in _COMPREHENSIONS:
            scope = dict(scope)
            children = sorted(ast.iter_child_nodes(node), key=lambda each: not isinstance(each, ast.comprehension))
        elif kind is not ast.Constant:
            children = list(ast.iter_child_nodes(node))
        pending.extendleft([(child, scope) for child in reversed(children)])


def members(tree: ast.Module) -> tuple[list[Use], set[str]]:
    """The uses of attributes that have the name of a missing method, and the attributes that the code defines."""
    uses, defined = [], set()
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef):
            defined.add(node.name)
        elif isinstance(node, ast.Attribute) and not isinstance(node.ctx, ast.Load):
            defined.add(node.attr)
        elif isinstance(node, ast.Attribute) and node.attr in missing_members():
            uses.append(Use(node.lineno, missing_members()[node.attr]))
    return uses, defined


def _imports(node: ast.Import | ast.ImportFrom, scope: Scope) -> Iterator[Use]:
    for alias in node.names:
        variable = alias.asname or alias.name.partition(".")[0]
        module = alias.name if isinstance(node, ast.Import) else "." * node.level + (node.module or "")
        if module.partition(".")[0] not in ("paddle", "paddlejax"):
            scope.pop(variable, None)
            continue
        name = module = "paddle" + module.removeprefix("paddlejax").removeprefix("paddle")
        if isinstance(node, ast.Import):
            scope[variable] = module if alias.asname else "paddle"
        elif variable == "*":
            scope.update({each: f"{module}.{each}" for each in exports(module)})
        else:
            scope[variable] = name = f"{module}.{alias.name}"
        yield Use(alias.lineno, name, module=module)


def _dotted(node: ast.expr, scope: Scope) -> str | None:
    suffix = ""
    while isinstance(node, ast.Attribute):
        suffix = f".{node.attr}{suffix}"
        node = node.value
    return scope[node.id] + suffix if isinstance(node, ast.Name) and node.id in scope else None
