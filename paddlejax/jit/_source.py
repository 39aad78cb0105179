"""Finds a function's source, and makes a twin of the function from the rewritten source."""

from __future__ import annotations
import __future__

import ast
import copy
import functools
import itertools
import linecache
from collections.abc import Iterator
from types import CellType, CodeType, FunctionType
from typing import Any

from paddlejax._builder.rewriting import syntax
from paddlejax._builder.rewriting.nodes import RUNTIME, define
from paddlejax._builder.rewriting.statements import rewrite
from paddlejax.jit import _options

runtime = CellType()  # What rewritten code calls. `_runtime.py` puts itself here.


def rewritten(function: FunctionType) -> FunctionType | None:
    """A twin that shares the function's globals, closure and defaults. None if the source cannot be had, or used."""
    original = function.__code__
    if RUNTIME in original.co_freevars:
        return function
    if (code := _rewritten_code(original, original.co_filename, original.co_qualname)) is None:
        return None
    cells = dict(zip(original.co_freevars, function.__closure__ or ())) | {RUNTIME: runtime}
    closure = tuple([cells.get(name, CellType()) for name in code.co_freevars])
    twin = FunctionType(code, function.__globals__, function.__name__, function.__defaults__, closure)
    twin.__kwdefaults__ = function.__kwdefaults__
    return twin


def rewritten_text(code: CodeType) -> str | None:
    definition = _definition(code)
    return ast.unparse(rewrite(definition)) if definition else None


def nested_codes(code: CodeType) -> Iterator[CodeType]:
    """`code`, and that of every function in it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested_codes(constant)


@functools.lru_cache(4096)
def _rewritten_code(code: CodeType, filename: str, qualified_name: str) -> CodeType | None:
    """The names are arguments because code objects compare equal without them."""
    if (definition := _definition(code)) is None or syntax.inspects_scope(definition.body):
        return None
    if not _vocabulary(_compiled(definition, code)) <= _vocabulary(code):
        _options.log(f"{filename} has changed since {qualified_name} was defined")
        return None
    rewrite(definition)
    _options.log_code(definition)
    return _compiled(definition, code)


def _vocabulary(code: CodeType) -> set[Any]:
    """What an edit is likely to change, and an import hook that instruments code is likely to keep."""
    return {*code.co_names, *code.co_varnames, *[each for each in code.co_consts if isinstance(each, (int, float))]}


@functools.lru_cache(8)
def _functions_in(text: str) -> list[ast.FunctionDef | ast.Lambda]:
    try:
        return [node for node in ast.walk(ast.parse(text)) if isinstance(node, (ast.FunctionDef, ast.Lambda))]
    except SyntaxError:
        return []


def _definition(code: CodeType) -> ast.FunctionDef | None:
    """A fresh tree for the function. A lambda becomes a `def`."""
    linecache.checkcache(code.co_filename)
    found: list[Any] = [
        node
        for node in _functions_in("".join(linecache.getlines(code.co_filename)))
        if getattr(node, "name", "<lambda>") == code.co_name
        and min(each.lineno for each in [node, *getattr(node, "decorator_list", ())]) == code.co_firstlineno
    ]
    if len(found) > 1:  # Lambdas on one line: the innermost one whose body holds all the instructions.
        found = [node for node in found if isinstance(node, ast.Lambda) and _spans(node.body, code)][-1:]
    if not found:
        return None
    node = copy.deepcopy(found[0])
    body = [ast.copy_location(ast.Return(node.body), node.body)] if isinstance(node, ast.Lambda) else node.body
    name = "_lambda" if isinstance(node, ast.Lambda) else node.name
    return ast.copy_location(define(name, node.args, body), node)


def _spans(node: Any, code: CodeType) -> bool:
    start, end = (node.lineno, node.col_offset), (node.end_lineno, node.end_col_offset)
    places = [((line, left), (last, right)) for line, last, left, right in code.co_positions() if right]
    return any(place == (start, end) for place in places) or (
        bool(places) and all(start <= first and last <= end for first, last in places)
    )


def _compiled(definition: ast.FunctionDef, like: CodeType) -> CodeType:
    """Compiles inside a function that has the same free variables, and a class that mangles names in the same way."""
    path = like.co_qualname.split(".")
    classes = [name for name, inner in itertools.pairwise(path) if "<locals>" not in (name, inner) and name[0] != "<"]
    parameters = ", ".join({RUNTIME, "__class__", *like.co_freevars})
    owner = classes[-1] if classes else "_"  # A class of this name mangles nothing.
    module: Any = ast.parse(f"def _():\n class {owner}:\n  def _({parameters}): pass")
    module.body[0].body.insert(0, ast.Global([owner]))
    inner = copy.copy(definition)
    inner.name, module.body[0].body[1].body[0].body = "_function_", [inner]
    flags = like.co_flags & __future__.annotations.compiler_flag
    code = compile(ast.fix_missing_locations(module), like.co_filename, "exec", flags, dont_inherit=True)
    code = next(each for each in nested_codes(code) if each.co_name == inner.name)
    return code.replace(co_name=like.co_name, co_qualname=like.co_qualname)
