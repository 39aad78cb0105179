"""Turns the calls in constructors, which name every argument, into what a person would type."""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Container, Sequence

from paddlejax._builder.rewriting import syntax
from paddlejax.interop._port import helpers
from paddlejax.interop._port.simplifying import parameters_of
from paddlejax.interop._port.trees import Rewriter, identifier, parsed, statement
from paddlejax.interop._port.unifying import compressed

_SHARED = ("kernel_init", "bias_init", "use_bias", "momentum", "epsilon", "use_fast_variance")


class Finishing(Rewriter):
    """Required arguments go by position, those with their default values are left out, and runs become loops."""

    def __init__(self, signatures: dict[str, dict[str, str | None]]) -> None:
        self._signatures = signatures

    def rewritten(self, node: ast.AST) -> ast.AST:
        if (
            isinstance(node, ast.Assign)
            and isinstance(choice := node.value, ast.IfExp)
            and len(ast.unparse(node)) > 112
        ):
            yes, no = (ast.Assign(node.targets, each) for each in (choice.body, choice.orelse))
            return ast.If(choice.test, [yes], [no])
        if isinstance(node, ast.List):
            node.elts = compressed(node.elts)
            return node.elts[0].value if len(node.elts) == 1 and isinstance(node.elts[0], ast.Starred) else node
        if not isinstance(node, ast.Call) or (name := ast.unparse(node.func)) == "partial":
            return node
        match node.args:
            case [ast.Starred(ast.List(items))]:
                node.args = items
        node.args = compressed(node.args)
        defaults = self._signatures.get(name) or parameters_of(name) or {"shape": None}
        given = {x.arg: x.value for x in node.keywords if ast.unparse(x.value) != defaults.get(x.arg or "")}
        if name == "nnx.Conv" and set(ast.unparse(given["kernel_size"])) <= set("(1, )"):
            given = {key: each for key, each in given.items() if (key, ast.unparse(each)) != ("padding", "0")}
        for key in list(defaults)[0 if "shape" in given else len(node.args) :]:
            if key not in given or key == "rngs" or (defaults[key] is not None and key != "negative_slope_init"):
                break
            node.args.append(given.pop(key))
        node.keywords = [ast.keyword(key, each) for key, each in given.items()]
        return node


def with_shared_options(constructors: Sequence[Sequence[ast.stmt]], taken: Container[str]) -> list[ast.stmt]:
    """Moves the options that all of three or more calls have into a `partial`, and returns those."""
    calls: dict[str, list[ast.Call]] = defaultdict(list)
    for node in (node for body in constructors for each in body for node in ast.walk(each)):
        if isinstance(node, ast.Call) and ast.unparse(node.func).startswith("nnx."):
            calls[ast.unparse(node.func)].append(node)
    partials = []
    for name, group in sorted(calls.items()):
        fixed = [
            [x for x in each.keywords if x.arg in _SHARED and syntax.read([x]) <= vars(helpers).keys()]
            for each in group
        ]
        options = [each for each in map(ast.unparse, fixed[0]) if all(each in map(ast.unparse, x) for x in fixed)]
        if options and len(group) > 2:
            short = identifier(name.removeprefix("nnx."), taken)
            partials.append(statement(f"{short} = partial({name}, {', '.join(options)})"))
            for each in group:
                each.func, each.keywords = parsed(short), [x for x in each.keywords if ast.unparse(x) not in options]
    return partials
