"""Small tools for syntax trees, and the errors that stop a translation."""

from __future__ import annotations

import ast
import copy
import keyword
import math
import re
from collections.abc import Container, Hashable, Mapping, Sequence
from typing import TypeVar, cast

import numpy as np

from paddlejax._eager.dtypes import DTYPES, numpy_dtype

AS_TUPLE = "as_tuple_"  # A function that makes a list display a tuple, and leaves all else as it is.
VARIABLE = "variable_"  # A function that gives the variable which its argument was read from.
BESIDE = "#<"  # Starts a comment that stood beside the next statement.
Tree = TypeVar("Tree", bound=ast.AST)
_DTYPE = type(next(iter(DTYPES.values())))
# Python's own types are as wide as the user's JAX settings allow.
_DTYPES = {"int64": "int", "float64": "float", "complex128": "complex", "bool": "bool"}


class Unportable(Exception):
    """Why some code has no translation, and its line if that is known."""

    line = 0


class Varies(Unportable):
    """One translation cannot serve all instances. `groups` has a key for each, by id, and like keys go together."""

    def __init__(self, cause: str, groups: Mapping[int, Hashable]) -> None:
        super().__init__(cause)
        self.groups = groups


def first_line(error: Exception) -> str:
    message = str(error).strip().partition("\n")[0]
    return f"{type(error).__name__}: {message:.200}"


def unportable(cause: Exception, node: ast.AST) -> Unportable:
    """Whatever stops a translation, even a fault of the translator's own, leaves a hole at the innermost line."""
    error = cause if isinstance(cause, Unportable) else Unportable(f"it cannot be translated ({first_line(cause)})")
    error.line = error.line or getattr(node, "lineno", 0)
    return error


class Rewriter(ast.NodeTransformer):
    """Rewrites each node after its children."""

    def visit(self, node: ast.AST) -> ast.AST | list[ast.stmt]:
        if own := getattr(type(self), f"visit_{type(node).__name__}", None) if type(node) is not ast.Constant else None:
            return own(self, node)
        new = self.rewritten(self.generic_visit(node))
        return new if isinstance(new, list) or hasattr(new, "lineno") else ast.copy_location(new, node)

    def applied(self, tree: Tree) -> Tree:
        """For a tree that stays one node of its kind."""
        return cast(Tree, self.visit(tree))

    def rewritten(self, node: ast.AST) -> ast.AST | list[ast.stmt]:
        raise NotImplementedError


def parsed(text: str, **parts: ast.expr) -> ast.expr:
    """An expression, with `parts` in place of those names."""
    tree = ast.parse(text, mode="eval").body
    for node in ast.walk(tree):
        vars(node).pop("lineno", None)
    return substituted(tree, parts) if parts else tree


def statement(text: str, **parts: ast.expr) -> ast.stmt:
    """A statement, with `parts` in place of those names."""
    return substituted(ast.parse(text).body[0], parts)


def substituted(tree: Tree, parts: Mapping[str, ast.expr]) -> Tree:
    """A copy with `parts` in place of those names."""

    class Substitute(ast.NodeTransformer):
        def visit_Name(self, node: ast.Name) -> ast.expr:
            return copy.deepcopy(parts[node.id]) if node.id in parts else node

    return Substitute().visit(copy.deepcopy(tree))


def is_dtype(value: object) -> bool:
    return isinstance(value, _DTYPE | np.dtype)


def dtype_text(spelling: object) -> str:
    name = numpy_dtype(spelling).name
    return _DTYPES.get(name, f"jnp.{name}")


def literal(value: object) -> str:
    """Source that gives this plain value."""
    match value:
        case np.floating() if value.dtype == np.float32:
            return literal(float(str(value)))  # The shortest digits that give the same number.
        case np.generic():
            return literal(value.item())
        case np.ndarray(ndim=0):
            return literal(value[()])
        case float() if not math.isfinite(value):
            return f"{'-' * (value < 0)}jnp.{'nan' if math.isnan(value) else 'inf'}"
        case _ if is_dtype(value):
            return dtype_text(value)
        case _ if value is None or value is ... or type(value) in (bool, int, float, complex, str, range):
            return "..." if value is ... else repr(value)
        case list():
            return f"[{', '.join(map(literal, value))}]"
        case tuple():
            return f"({', '.join(map(literal, value))}{',' * (len(value) == 1)})"
        case dict():
            return f"{{{', '.join(f'{literal(key)}: {literal(each)}' for key, each in value.items())}}}"
        case slice():
            return f"slice{literal((value.start, value.stop, value.step))}"
        case np.ndarray() if value.size <= 64 and value.dtype.kind in "biuf":
            return f"np.array({elements(value)}, {value.dtype.name!r})"
    raise Unportable(f"a {type(value).__name__} has no counterpart")


def elements(array: np.ndarray) -> str:
    """Source for an array's elements, in nested lists."""
    return f"[{', '.join(map(elements, array))}]" if array.ndim else literal(array)


def identifier(name: str, taken: Container[str] = ()) -> str:
    """`name` as a Python name that is not taken."""
    stem = re.sub(r"\W", "_", name) or "part"
    stem = f"part_{stem}" if stem[0].isdigit() else f"{stem}_" if keyword.iskeyword(stem) else stem
    stem = stem if stem.isidentifier() else "part"
    return next(each for n in range(1, 10**6) if (each := f"{stem}{n}" if n > 1 else stem) not in taken)


def remark(text: str) -> ast.stmt:
    """A comment or a docstring, which is printed as it is."""
    node = ast.Expr(ast.Name("".join(each if each.isprintable() else " " for each in text), ast.Del()))
    vars(node)["is_remark"] = True
    return node


def reach(path: Sequence[str | int]) -> str:
    """Source that follows a path of attributes and items."""
    return "".join(f".{step}" if str(step).isidentifier() else f"[{step!r}]" for step in path)


def steps_of(path: str) -> list[str | int]:
    return [int(each) if each.isdecimal() else each for each in path.split(".")]
