"""Rewrites a function so that its control flow and its calls go through `_runtime`.

The bodies of an `if` or a loop become nested functions, which share the variables through `nonlocal`. A jump sets
flags on the call's `Flow`, and whatever follows a statement that may have jumped is a block that those flags guard:

    while x.sum() < 9:              def _while_body():
        if x.max() > 4:                 def _if_body():
            break                           _flow_.break_()
        x = x * 2                       def _else_body():
                                            nonlocal x
                                            x = x * 2
                                        _jit_.branch(x.max() > 4, _if_body, _else_body, None)

The last argument gives the variables that nothing reads afterwards, which need not come out of a graph's branch.
"""

from __future__ import annotations

import ast
import itertools
from typing import Any

from paddlejax.jit import _syntax as syntax

RUNTIME, _FLOW, _ITEM = "_jit_", "_flow_", "_item_"
_TIED_TO_SCOPE = (ast.Yield, ast.YieldFrom, ast.Await, ast.NamedExpr)


def rewrite(function: ast.FunctionDef) -> ast.FunctionDef:
    """Changes `function` in place. Functions defined inside it are left to be rewritten when they are called."""
    nodes = list(syntax.own_nodes(function.body))
    first = [each.arg for each in function.args.posonlyargs + function.args.args][:1]
    expressions = _Expressions(first)
    function.body = [expressions.visit(statement) for statement in function.body]
    jumps_in_finally = any(
        syntax.contains(getattr(node, "finalbody", ()), ast.Return, ast.Break, ast.Continue) for node in nodes
    )
    if not (jumps_in_finally or syntax.contains(function.body, ast.Yield, ast.YieldFrom)):
        function.body = _Statements(function).body()
    return ast.fix_missing_locations(function)


def _name(name: str) -> ast.Name:
    return ast.Name(name, ast.Load())


def _call(owner: str, method: str, *arguments: Any) -> ast.Call:
    nodes = [each if isinstance(each, ast.expr) else ast.Constant(each) for each in arguments]
    return ast.Call(ast.Attribute(_name(owner), method, ast.Load()), nodes, [])


def _parameters(*names: str) -> ast.arguments:
    return ast.arguments([], [ast.arg(name) for name in names], None, [], [], None, [])


def _deferred(expression: ast.expr, *parameters: str) -> ast.Lambda:
    return ast.Lambda(_parameters(*parameters), expression)


def _mention(names: set[str]) -> ast.Lambda | None:
    """A function that is never called, and whose closure holds these variables."""
    return _deferred(ast.Tuple(list(map(_name, sorted(names))), ast.Load())) if names else None


def define(name: str, parameters: ast.arguments, body: list[Any]) -> ast.FunctionDef:
    function: Any = ast.parse(f"def {name}(): pass").body[0]  # Its fields differ between Python releases.
    function.args, function.body = parameters, body
    return function


def _at(place: ast.AST, node: Any) -> Any:
    """`node`, on the first line of `place`, which tracebacks then show."""
    node = ast.copy_location(node, place)
    if node.end_lineno != node.lineno:
        node.end_lineno, node.end_col_offset = node.lineno, node.col_offset
    return node


class _Expressions(ast.NodeTransformer):
    def __init__(self, first_parameter: list[str]) -> None:
        self._first_parameter = first_parameter

    def visit(self, node: ast.AST) -> Any:
        if isinstance(node, (*syntax.SCOPES, ast.pattern)):
            return node
        method = getattr(self, f"_{type(node).__name__.lower()}", None)
        self.generic_visit(node)
        return _at(node, new) if method and (new := method(node)) else node

    def _can_defer(self, *nodes: ast.expr) -> bool:
        return not syntax.contains(nodes, *_TIED_TO_SCOPE)

    def _call(self, node: ast.Call) -> None:
        match node:
            case ast.Call(ast.Name("super"), []) if self._first_parameter:
                node.args = [_name("__class__"), *map(_name, self._first_parameter)]
            case _:
                node.func = _at(node, _call(RUNTIME, "convert", node.func))

    def _boolop(self, node: ast.BoolOp) -> ast.expr | None:
        if not self._can_defer(*node.values[1:]):
            return None
        method = "and_" if isinstance(node.op, ast.And) else "or_"
        return _call(RUNTIME, method, node.values[0], *map(_deferred, node.values[1:]))

    def _unaryop(self, node: ast.UnaryOp) -> ast.expr | None:
        return _call(RUNTIME, "not_", node.operand) if isinstance(node.op, ast.Not) else None

    def _ifexp(self, node: ast.IfExp) -> ast.expr | None:
        if not self._can_defer(node.body, node.orelse):
            return None
        return _call(RUNTIME, "choose", node.test, _deferred(node.body), _deferred(node.orelse))

    def _compare(self, node: ast.Compare) -> ast.expr | None:
        if len(node.ops) == 1 or not self._can_defer(*node.comparators):
            return None
        tests = [_deferred(ast.Compare(_name("a"), [op], [_name("b")]), "a", "b") for op in node.ops]
        return _call(RUNTIME, "compare", node.left, *itertools.chain(*zip(tests, map(_deferred, node.comparators))))

    def _subscript(self, node: ast.Subscript) -> None:
        node.value = _at(node, _call(RUNTIME, "subscripted", node.value))

    def _withitem(self, node: ast.withitem) -> None:
        node.context_expr = _at(node.context_expr, _call(RUNTIME, "manager", node.context_expr))

    def _excepthandler(self, node: ast.ExceptHandler) -> None:
        node.body.insert(0, _at(node, ast.Expr(_call(RUNTIME, "caught"))))

    def _assert(self, node: ast.Assert) -> None:
        node.test = _at(node, _call(RUNTIME, "asserted", node.test, ast.unparse(node.msg) if node.msg else ""))

    def _annassign(self, node: ast.AnnAssign) -> None:
        node.annotation, node.simple = ast.Constant(None), 0 if node.value else node.simple


class _Statements:
    def __init__(self, function: ast.FunctionDef) -> None:
        self._function, nodes = function, list(syntax.own_nodes(function.body))
        self._globals = {name for node in nodes if isinstance(node, ast.Global) for name in node.names}
        self._nonlocals = {name for node in nodes if isinstance(node, ast.Nonlocal) for name in node.names}
        closures = [node for node in nodes if isinstance(node, (*syntax.SCOPES, ast.GeneratorExp))]
        self._always_live = syntax.read(closures) | self._globals | self._nonlocals

    def body(self) -> list[ast.stmt]:
        statements = self._function.body
        variables = syntax.bound(statements) - self._globals - self._nonlocals
        if not syntax.always_ends(statements):
            statements.append(_at(statements[-1], ast.Return()))
        return [
            *self._declarations(self._globals, self._nonlocals),
            *[ast.AnnAssign(ast.Name(name, ast.Store()), ast.Constant(None), None, 1) for name in sorted(variables)],
            ast.Assign([ast.Name(_FLOW, ast.Store())], _call(RUNTIME, "Flow")),
            *self._sequence(statements, self._always_live),
            ast.Return(_call(_FLOW, "result")),
        ]

    def _declarations(self, globals_: set[str], nonlocals: set[str]) -> list[ast.stmt]:
        return [kind(sorted(names)) for kind, names in ((ast.Global, globals_), (ast.Nonlocal, nonlocals)) if names]

    def _block(self, name: str, statements: list[ast.stmt], live: set[str], *parameters: str) -> ast.FunctionDef:
        declarations = self._declarations(self._globals, syntax.bound(statements) - self._globals)
        return define(name, _parameters(*parameters), declarations + self._sequence(statements, live))

    def _sequence(self, statements: list[ast.stmt], live: set[str]) -> list[ast.stmt]:
        """`live` names the variables that may be read after `statements`."""
        done: list[ast.stmt] = []
        for index, statement in enumerate(statements):
            rest = statements[index + 1 :]
            if isinstance(statement, ast.If) and syntax.may_jump([statement]):
                # What follows a guard clause is its other branch, which saves the graph a second test.
                for one, other in (statement.body, statement.orelse), (statement.orelse, statement.body):
                    if syntax.always_jumps(one):
                        other += rest
                        rest = []
            jumps = syntax.may_jump([statement])
            done += [_at(statement, each) for each in self._statement(statement, live, rest)]
            if jumps and rest:
                return done + self._unless_jumped(rest, live)
            if not rest:
                break
        return done or [ast.Pass()]

    def _unless_jumped(self, statements: list[ast.stmt], live: set[str]) -> list[ast.stmt]:
        guard = ast.Expr(_call(_FLOW, "unless_jumped", _name("_rest"), _mention(syntax.bound(statements) - live)))
        return [_at(statements[0], each) for each in (self._block("_rest", statements, live), guard)]

    def _statement(self, node: ast.stmt, live: set[str], rest: list[ast.stmt]) -> list[ast.stmt]:
        match node:
            case ast.Return(value):
                return [ast.Expr(_call(_FLOW, "return_", value))]
            case ast.Break() | ast.Continue():
                return [ast.Expr(_call(_FLOW, f"{type(node).__name__.lower()}_"))]
            case ast.Global() | ast.Nonlocal() | ast.AnnAssign(target=ast.Name(), value=None):
                return []
            case ast.Import() | ast.ImportFrom():
                return [ast.Expr(_call(RUNTIME, "impure", "an import")), node]
            case ast.If(test, body, orelse):
                live = live | syntax.needed(rest)
                dead = _mention(syntax.bound([node]) - live)
                blocks = [self._block("_if_body", body, live), self._block("_else_body", orelse, live)]
                return [*blocks, ast.Expr(_call(RUNTIME, "branch", test, *[_name(b.name) for b in blocks], dead))]
            case ast.While() | ast.For():
                return self._loop(node, live | syntax.needed(rest))
            case ast.With() | ast.Try() | ast.TryStar() | ast.Match():
                self._clauses(node, live | syntax.needed(rest) | syntax.read([node]))
        return [node]

    def _loop(self, node: ast.While | ast.For, live: set[str]) -> list[ast.stmt]:
        inside = live | syntax.needed([node])
        dead = _mention(syntax.bound([node]) - inside)
        flow = _name(_FLOW) if syntax.may_jump(node.body) else _call(RUNTIME, "Flow")
        orelse = [self._block("_else_body", node.orelse, live)] if node.orelse else []
        ending = _name("_else_body") if orelse else None, dead
        if isinstance(node, ast.For):
            assignment = _at(node, ast.Assign([node.target], _name(_ITEM)))
            body = self._block("_for_body", [assignment, *node.body], inside, _ITEM)
            return [body, *orelse, ast.Expr(_call(RUNTIME, "for_", flow, node.iter, _name(body.name), *ending))]
        declarations = self._declarations(self._globals, syntax.bound([node.test]) - self._globals)
        test = define("_while_test", _parameters(), [*declarations, ast.Return(node.test)])
        body = self._block("_while_body", node.body, inside)
        return [
            test,
            body,
            *orelse,
            ast.Expr(_call(RUNTIME, "while_", flow, _name(test.name), _name(body.name), *ending)),
        ]

    def _clauses(self, node: Any, live: set[str]) -> None:
        jumps = syntax.may_jump(getattr(node, "body", []))
        for owner in (node, *getattr(node, "handlers", ()), *getattr(node, "cases", ())):
            for field in ("body", "orelse", "finalbody"):
                if statements := getattr(owner, field, None):
                    rewritten = self._unless_jumped if jumps and field == "orelse" else self._sequence
                    setattr(owner, field, rewritten(statements, live))
            if jumps and isinstance(owner, ast.ExceptHandler):  # An exception cancels a jump that was under way.
                owner.body.insert(0, _at(owner, ast.Expr(_call(_FLOW, "resume"))))
        if jumps and isinstance(node, ast.With):  # So does one that the manager goes on to swallow.
            cancel = ast.ExceptHandler(None, None, [ast.Expr(_call(_FLOW, "resume")), ast.Raise()])
            node.body = [_at(node, ast.Try(node.body, [cancel], [], []))]
