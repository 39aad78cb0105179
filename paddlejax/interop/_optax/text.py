"""Python source: calls, their line breaks, and the module around them."""

from __future__ import annotations

import ast
import inspect
import json

from paddlejax.interop._optax import helpers

_WIDTH = 120
_IMPORTS = [
    {"Callable": "from collections.abc import Callable", "fnmatchcase": "from fnmatch import fnmatchcase"},
    {"jax": "import jax", "jnp": "import jax.numpy as jnp", "optax": "import optax"},
]


def call(function: str, *arguments: object, **keywords: object) -> str:
    """The source of a call. A string is source already, and a keyword that is None is left out."""
    named = [f"{name}={_literal(value)}" for name, value in keywords.items() if value is not None]
    return f"{function}({', '.join([*map(_literal, arguments), *named])})"


def _literal(value: object) -> str:
    return str(value).replace("inf", "jnp.inf") if isinstance(value, float) else str(value)


def quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def statement(head: str, expression: str, tail: str = "", depth: int = 1) -> list[str]:
    """The lines of `head`, `expression` and `tail`. What is too long, or chains, has a line for each of its parts."""
    indent, node = "    " * depth, ast.parse(expression, mode="eval").body
    line = f"{indent}{head}{expression}{tail}"
    if not isinstance(node, (ast.Call, ast.List, ast.Dict)) or (len(line) <= _WIDTH and "optax.chain(" not in line):
        return [line]

    def source(part: ast.expr | None) -> str:
        return (part and ast.get_source_segment(expression, part)) or ""

    if isinstance(node, ast.Call):
        opening = f"{source(node.func)}("
        parts = [("", each) for each in node.args] + [(f"{each.arg}=", each.value) for each in node.keywords]
    elif isinstance(node, ast.Dict):
        opening, parts = "{", [(f"{source(key)}: ", each) for key, each in zip(node.keys, node.values)]
    else:
        opening, parts = "[", [("", each) for each in node.elts]
    inner = [line for name, part in parts for line in statement(name, source(part), ",", depth + 1)]
    return [f"{indent}{head}{opening}", *inner, f"{indent}{expression[-1]}{tail}"]


def module(body: list[str]) -> str:
    """`make_optimizer` with this body, after the helpers and imports that it needs."""
    blocks = ["\n".join(["def make_optimizer() -> optax.GradientTransformation:", *body, ""])]
    for name, helper in reversed(vars(helpers).items()):  # A helper uses only those above it.
        if getattr(helper, "__module__", None) == helpers.__name__ and name in _names(blocks):
            blocks.insert(0, inspect.getsource(helper))
    used = _names(blocks)
    imports = ["".join(f"{line}\n" for name, line in section.items() if name in used) for section in _IMPORTS]
    return "\n\n".join(["\n".join(filter(None, imports)), *blocks])


def _names(blocks: list[str]) -> set[str]:
    return {node.id for node in ast.walk(ast.parse("\n".join(blocks))) if isinstance(node, ast.Name)}
