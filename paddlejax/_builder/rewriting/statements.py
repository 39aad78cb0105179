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
from typing import Any

from paddlejax._builder.rewriting import syntax
from paddlejax._builder.rewriting.expressions import Expressions
from paddlejax._builder.rewriting.nodes import RUNTIME, at, call, deferred, define, load, parameters_named

_FLOW, _ITEM = "_flow_", "_item_"


def rewrite(function: ast.FunctionDef) -> ast.FunctionDef:
    """Changes `function` in place. Functions defined inside it are left to be rewritten when they are called."""
    nodes = list(syntax.own_nodes(function.body))
    first = [each.arg for each in function.args.posonlyargs + function.args.args][:1]
    expressions = Expressions(first)
    function.body = [expressions.visit(statement) for statement in function.body]
    jumps_in_finally = any(
        syntax.contains(getattr(node, "finalbody", ()), ast.Return, ast.Break, ast.Continue) for node in nodes
    )
    if not (jumps_in_finally or syntax.contains(function.body, ast.Yield, ast.YieldFrom)):
        function.body = _Statements(function).body()
    return ast.fix_missing_locations(function)


def _mention(names: set[str]) -> ast.Lambda | None:
    """A function that is never called, and whose closure holds these variables."""
    return deferred(ast.Tuple(list(map(load, sorted(names))), ast.Load())) if names else None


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
            statements.append(at(statements[-1], ast.Return()))
        return [
            *self._declarations(self._globals, self._nonlocals),
            *[ast.AnnAssign(ast.Name(name, ast.Store()), ast.Constant(None), None, 1) for name in sorted(variables)],
            ast.Assign([ast.Name(_FLOW, ast.Store())], call(RUNTIME, "Flow")),
            *self._sequence(statements, self._always_live),
            ast.Return(call(_FLOW, "result")),
        ]

    def _declarations(self, globals_: set[str], nonlocals: set[str]) -> list[ast.stmt]:
        return [kind(sorted(names)) for kind, names in ((ast.Global, globals_), (ast.Nonlocal, nonlocals)) if names]

    def _block(self, name: str, statements: list[ast.stmt], live: set[str], *parameters: str) -> ast.FunctionDef:
        declarations = self._declarations(self._globals, syntax.bound(statements) - self._globals)
        return define(name, parameters_named(*parameters), declarations + self._sequence(statements, live))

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
            done += [at(statement, each) for each in self._statement(statement, live, rest)]
            if jumps and rest:
                return done + self._unless_jumped(rest, live)
            if not rest:
                break
        return done or [ast.Pass()]

    def _unless_jumped(self, statements: list[ast.stmt], live: set[str]) -> list[ast.stmt]:
        guard = ast.Expr(call(_FLOW, "unless_jumped", load("_rest"), _mention(syntax.bound(statements) - live)))
        return [at(statements[0], each) for each in (self._block("_rest", statements, live), guard)]

    def _statement(self, node: ast.stmt, live: set[str], rest: list[ast.stmt]) -> list[ast.stmt]:
        match node:
            case ast.Return(value):
                return [ast.Expr(call(_FLOW, "return_", value))]
            case ast.Break() | ast.Continue():
                return [ast.Expr(call(_FLOW, f"{type(node).__name__.lower()}_"))]
            case ast.Global() | ast.Nonlocal() | ast.AnnAssign(target=ast.Name(), value=None):
                return []
            case ast.Import() | ast.ImportFrom():
                return [ast.Expr(call(RUNTIME, "impure", "an import")), node]
            case ast.If(test, body, orelse):
                live = live | syntax.needed(rest)
                dead = _mention(syntax.bound([node]) - live)
                blocks = [self._block("_if_body", body, live), self._block("_else_body", orelse, live)]
                return [*blocks, ast.Expr(call(RUNTIME, "branch", test, *[load(b.name) for b in blocks], dead))]
            case ast.While() | ast.For():
                return self._loop(node, live | syntax.needed(rest))
            case ast.With() | ast.Try() | ast.TryStar() | ast.Match():
                self._clauses(node, live | syntax.needed(rest) | syntax.read([node]))
        return [node]

    def _loop(self, node: ast.While | ast.For, live: set[str]) -> list[ast.stmt]:
        inside = live | syntax.needed([node])
        dead = _mention(syntax.bound([node]) - inside)
        flow = load(_FLOW) if syntax.may_jump(node.body) else call(RUNTIME, "Flow")
        orelse = [self._block("_else_body", node.orelse, live)] if node.orelse else []
        ending = load("_else_body") if orelse else None, dead
        if isinstance(node, ast.For):
            assignment = at(node, ast.Assign([node.target], load(_ITEM)))
            body = self._block("_for_body", [assignment, *node.body], inside, _ITEM)
            return [body, *orelse, ast.Expr(call(RUNTIME, "for_", flow, node.iter, load(body.name), *ending))]
        declarations = self._declarations(self._globals, syntax.bound([node.test]) - self._globals)
        test = define("_while_test", parameters_named(), [*declarations, ast.Return(node.test)])
        body = self._block("_while_body", node.body, inside)
        return [
            test,
            body,
            *orelse,
            ast.Expr(call(RUNTIME, "while_", flow, load(test.name), load(body.name), *ending)),
        ]

    def _clauses(self, node: Any, live: set[str]) -> None:
        jumps = syntax.may_jump(getattr(node, "body", []))
        for owner in (node, *getattr(node, "handlers", ()), *getattr(node, "cases", ())):
            for field in ("body", "orelse", "finalbody"):
                if statements := getattr(owner, field, None):
                    rewritten = self._unless_jumped if jumps and field == "orelse" else self._sequence
                    setattr(owner, field, rewritten(statements, live))
            if jumps and isinstance(owner, ast.ExceptHandler):  # An exception cancels a jump that was under way.
                owner.body.insert(0, at(owner, ast.Expr(call(_FLOW, "resume"))))
        if jumps and isinstance(node, ast.With):  # So does one that the manager goes on to swallow.
            cancel = ast.ExceptHandler(None, None, [ast.Expr(call(_FLOW, "resume")), ast.Raise()])
            node.body = [at(node, ast.Try(node.body, [cancel], [], []))]
