"""Removes what has become dead in a translated function, and turns its branches on tensors into `cond`."""

from __future__ import annotations

import ast
from collections import Counter, defaultdict
from collections.abc import Sequence

from paddlejax._builder.rewriting import syntax
from paddlejax.interop._port.simplifying import simplified
from paddlejax.interop._port.trees import Unportable, statement, substituted


def tidied(body: list[ast.stmt]) -> list[ast.stmt]:
    body = [simplified(each) for each in body]
    _drop_unread_containers(body)
    for _ in range(3):  # A loop's variables die one link at a time.
        body = _alive(body, set())[0]
    return _conditional(body, set())


def _drop_unread_containers(body: list[ast.stmt]) -> None:
    """Turns what is put into a new list or dict that nothing reads into assignments, which are then found dead."""
    nodes, made = [x for each in body for x in ast.walk(each)], set()
    writes: dict[str, list[tuple[ast.AST, ast.expr]]] = defaultdict(list)
    for node in nodes:
        match node:
            case ast.Assign([ast.Name(name)], value) if ast.unparse(value) in ("[]", "{}", "list()", "dict()"):
                writes[name].append((node, value))
                made |= {name} if node in body else set()
            case ast.Assign([ast.Subscript(ast.Name(name))], value):
                writes[name].append((node, value))
            case ast.Expr(ast.Call(ast.Attribute(ast.Name(name), "append"), [value])):
                writes[name].append((node, value))
    uses = Counter(node.id for node in nodes if isinstance(node, ast.Name))
    for node, value in (pair for name in made if uses[name] == len(writes[name]) for pair in writes[name]):
        node.__class__ = ast.Assign
        vars(node).update(targets=[ast.Name("unread_", ast.Store())], value=value)


def _is_remark(node: ast.stmt) -> bool:
    return hasattr(node, "is_remark")


def _has_effect(node: ast.AST) -> bool:
    return any(hasattr(each, "has_effect") or isinstance(each, ast.NamedExpr) for each in ast.walk(node))


def _alive(body: Sequence[ast.stmt], live: set[str]) -> tuple[list[ast.stmt], set[str]]:
    """The statements that matter if the variables `live` are read afterwards, and those that they read."""
    kept: list[ast.stmt] = []
    is_dropped, after_next = True, live
    for node in reversed(body):
        if _is_remark(node):
            kept += [] if is_dropped else [node]
            continue
        new, before = _needed(node, live)
        is_dropped = new is None
        if new and kept and _merge(new, kept[-1], after_next):
            live = before
        elif new:
            kept.append(new)
            after_next, live = live, before
    return kept[::-1], live


def _needed(node: ast.stmt, live: set[str]) -> tuple[ast.stmt | None, set[str]]:
    match node:
        case ast.Assign([ast.Name(name)], ast.Name(other)) if name == other:
            return None, live
        case ast.Assign(targets, value) if all(not syntax.read([each]) for each in targets):
            if not (names := syntax.bound(targets)) & live:
                return (ast.Expr(value), live | syntax.read([value])) if _has_effect(value) else (None, live)
            node.targets = [
                substituted(each, dict.fromkeys(names - live, ast.Name("_", ast.Store()))) for each in targets
            ]
            _drop_unused_pairs(node)
            return node, (live - names) | syntax.read([node.value])
        case ast.Return():
            return node, syntax.read([node])
        case ast.If(test, body, orelse):
            (node.body, yes), (node.orelse, no) = _alive(body, live), _alive(orelse, live)
            if not node.body and node.orelse:
                node.test, node.body, node.orelse = simplified(ast.UnaryOp(ast.Not(), test)), node.orelse, []
                node.test = node.test if not hasattr(node, "is_on_data") else ast.UnaryOp(ast.Invert(), test)
            return (node, yes | no | syntax.read([test])) if node.body else (None, live)
        case ast.For(body=body) | ast.While(body=body):
            head = node.iter if isinstance(node, ast.For) else node.test
            around = live | syntax.needed(body) | syntax.read([head] if isinstance(node, ast.While) else [])
            node.body, inside = _alive(body, around)
            if isinstance(node, ast.For):
                unused = syntax.bound([node.target]) - inside - live
                node.target = substituted(node.target, dict.fromkeys(unused, ast.Name("_", ast.Store())))
                inside -= syntax.bound([node.target])
                match node:
                    case ast.For(ast.Tuple([ast.Name("_"), item]), ast.Call(ast.Name("enumerate"), [items])):
                        node.target, node.iter = item, items
            return (node, live | inside | syntax.read([head])) if node.body else (None, live)
    return node, live | syntax.read([node])


def _drop_unused_pairs(node: ast.Assign) -> None:
    """`a, _ = b, c` becomes `a = b`."""
    match node:
        case ast.Assign([ast.Tuple(names)], ast.Tuple(values)) if not syntax.contains([node], ast.Starred):
            pairs = [(name, x) for name, x in zip(names, values) if ast.unparse(name) != "_" or _has_effect(x)]
            target, node.value = pairs[0] if len(pairs) == 1 else (ast.Tuple(list(each)) for each in zip(*pairs))
            node.targets = [target]


def _merge(first: ast.stmt, second: ast.stmt, live: set[str]) -> bool:
    """Put the first's value into the second, if that is the only use of a variable which just passes it on."""
    match first, second:
        case ast.Assign([ast.Name(name)], value), ast.Return(used) | ast.Assign([ast.Name()], used) if used:
            ends = isinstance(second, ast.Return) or name not in live - syntax.bound([second])
            uses = [each for each in ast.walk(used) if isinstance(each, ast.Name) and each.id == name]
            is_plain = isinstance(value, ast.Name) or (isinstance(value, ast.Tuple) and len(value.elts) < 2)
            is_passed = isinstance(used, ast.Name) and (
                isinstance(second, ast.Assign) or not isinstance(value, ast.Call | ast.BinOp)
            )
            if (
                ends
                and len(uses) == 1
                and (is_plain or is_passed)
                and not syntax.contains([used], ast.comprehension, ast.Lambda)
            ):
                vars(second).update(value=simplified(substituted(used, {name: value})), is_augmented=False)
                return True
    return False


def _conditional(body: Sequence[ast.stmt], later: set[str]) -> list[ast.stmt]:
    """`later` are the variables that are read afterwards."""
    block: list[ast.stmt] = []
    for place, node in enumerate(body):
        rest = list(body[place + 1 :])
        live = later | syntax.needed(rest)
        if isinstance(node, ast.For | ast.While):
            node.body = _conditional(node.body, live | syntax.needed(node.body))
        if not isinstance(node, ast.If):
            block.append(node)
        elif not hasattr(node, "is_on_data"):
            block.append(ast.If(node.test, _conditional(node.body, live), _conditional(node.orelse, live)))
        elif syntax.leaves_loop([node], ast.Break, ast.Continue):
            raise Unportable("a tensor decides whether a loop goes on")
        elif syntax.contains([node], ast.Return):
            arms = [arm + rest * (not syntax.always_jumps(arm)) for arm in (node.body, node.orelse)]
            return [*block, *_cond(node.test, arms, "return")]
        else:
            results = ", ".join(sorted(syntax.bound([node]) & live)) or "_"
            arms = [
                [*arm, statement(f"return {results}".replace("return _", "return"))] for arm in (node.body, node.orelse)
            ]
            block += _cond(node.test, arms, f"{results} =")
    return block


def _cond(test: ast.expr, arms: Sequence[list[ast.stmt]], use: str) -> list[ast.stmt]:
    nodes = [*arms[0], *arms[1]]
    operands = sorted((syntax.needed(arms[0]) | syntax.needed(arms[1])) & syntax.bound(nodes))
    has_self = "self" in syntax.read(nodes)
    listed = ", ".join(["self"] * has_self + operands)
    functions = [statement(f"def {name}({listed}): pass") for name in ("if_true", "if_false")]
    for function, arm in zip(functions, arms):
        body = _conditional(arm, set())
        match body[-2:]:
            case [ast.Assign([ast.Name(name)], value), ast.Return(ast.Name(result))] if name == result:
                body[-2:] = [ast.Return(value)]
        vars(function)["body"] = body
    call = f"{'nnx' if has_self else 'lax'}.cond(test_, if_true, if_false, {listed})"
    return [*functions, statement(f"{use} {call}", test_=test)]
