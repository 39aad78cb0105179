"""Questions about a function's syntax tree: which names it binds and reads, and where it jumps."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator

SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Lambda)
LOOPS = (ast.For, ast.While)


def own_nodes(nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """`nodes` and all below them, except the insides of nested scopes and the variables of comprehensions."""
    for node in nodes:
        yield node
        if isinstance(node, ast.comprehension):
            yield from own_nodes([node.iter, *node.ifs])
        elif not isinstance(node, SCOPES):
            yield from own_nodes(ast.iter_child_nodes(node))


def contains(nodes: Iterable[ast.AST], *kinds: type) -> bool:
    return any(isinstance(node, kinds) for node in own_nodes(nodes))


def bound(nodes: Iterable[ast.AST]) -> set[str]:
    """The names that `nodes` may bind or delete."""
    names = set()
    for node in own_nodes(nodes):
        match node:
            case ast.Name(id=name, ctx=ast.Store() | ast.Del()):
                names.add(name)
            case ast.alias():
                names.add(node.asname or node.name.partition(".")[0])
            case object(name=str(name)) | ast.MatchMapping(rest=str(name)):  # A def, class, handler or pattern.
                names.add(name)
    return names


def read(nodes: Iterable[ast.AST]) -> set[str]:
    """The names whose values `nodes`, or functions in them, may need."""
    names = set()
    for node in (each for root in nodes for each in ast.walk(root)):
        match node:
            case ast.Name(id=name, ctx=ast.Load() | ast.Del()) | ast.AugAssign(target=ast.Name(id=name)):
                names.add(name)
    return names


def needed(statements: Iterable[ast.stmt]) -> set[str]:
    """The names that may be read before `statements` have assigned them."""
    names, assigned = set[str](), set[str]()
    for statement in statements:
        match statement:
            case ast.If(test, body, orelse) | ast.While(test, body, orelse):
                names |= (read([test]) | needed(body) | needed(orelse)) - assigned
            case ast.For(target, items, body, orelse):
                names |= (read([target, items]) | needed(body) - bound([target]) | needed(orelse)) - assigned
            case _:
                names |= read([statement]) - assigned
        if isinstance(statement, ast.Assign):
            assigned |= bound(statement.targets)
    return names


def inspects_scope(statements: list[ast.stmt]) -> bool:
    """Whether they look at their own variables as a whole, and would so see what rewriting adds."""
    return any(
        node.func.id in ("eval", "exec") or (node.func.id in ("locals", "vars", "dir") and not node.args)
        for node in own_nodes(statements)
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Name)
    )


def leaves_loop(nodes: Iterable[ast.AST], *kinds: type) -> bool:
    """Whether a `break` or `continue` of one of these kinds belongs to a loop around `nodes`."""
    return any(
        isinstance(node, kinds)
        or leaves_loop(node.orelse if isinstance(node, LOOPS) else ast.iter_child_nodes(node), *kinds)
        for node in nodes
    )


def may_jump(statements: list[ast.stmt]) -> bool:
    return contains(statements, ast.Return) or leaves_loop(statements, ast.Break, ast.Continue)


def always_jumps(statements: list[ast.stmt]) -> bool:
    """Whether control never reaches the end of `statements`."""
    match statements[-1:]:
        case [ast.Return() | ast.Raise() | ast.Break() | ast.Continue()]:
            return True
        case [ast.If(_, body, orelse)]:
            return always_jumps(body) and always_jumps(orelse)
    return False


def always_ends(statements: list[ast.stmt]) -> bool:
    """Whether a function with this body ends in `return` or `raise`, unless a `with` swallows an exception."""
    match statements[-1:]:
        case [ast.If(_, body, orelse)]:
            return always_ends(body) and always_ends(orelse)
        case [ast.With(_, body)]:
            return always_ends(body)
        case [ast.Try(body, handlers, orelse)]:
            return always_ends(body + orelse) and all(always_ends(each.body) for each in handlers)
        case [ast.While(ast.Constant(value), body)] if value:
            return not leaves_loop(body, ast.Break)
        case [ast.While(body=body, orelse=orelse) | ast.For(body=body, orelse=orelse)]:
            return always_ends(orelse) and not leaves_loop(body, ast.Break)
    return always_jumps(statements)
