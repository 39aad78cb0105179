"""A function's syntax tree and comments, and a twin of it that reports the value of every expression."""

from __future__ import annotations

import ast
import copy
import functools
import inspect
import io
import tokenize
from collections.abc import Callable, Sequence
from pathlib import Path
from types import CodeType, FunctionType

from paddlejax._builder.rewriting import syntax
from paddlejax.interop._port.trees import Rewriter, parsed, substituted

REPORTING = "<reporting>"  # The file name of the twins.
NO_SOURCE = "its source cannot be found"
_FRAME = "_frame_"
_RECOMPUTE_OPTIONS = ("preserve_rng_state", "use_reentrant", "offload_indices")
_MEMBERS = {"self._sub_layers.values()", "self._sub_layers.items()", "self.children()", "self.named_children()"}


def is_inner(value: object) -> bool:
    """Whether it is a function that the observed code has defined."""
    return isinstance(value, FunctionType) and value.__code__.co_filename == REPORTING


class Source:
    """`members` are the names of the sublayers that a loop over `self.children()` would meet."""

    def __init__(self, function: FunctionType, members: Sequence[str] | None) -> None:
        code = function.__code__
        self.function, self.file = function, Path(code.co_filename).name
        try:
            self.lines = inspect.findsource(code)[0]
        except OSError:
            raise OSError(NO_SOURCE) from None
        module, self.comments = _parsed_file("".join(self.lines))
        found = [each for each in ast.walk(module) if _start(each) == (code.co_name, code.co_firstlineno)]
        found = [each for each in found if len(found) == 1 or _spans(each, code)][-1:]
        if not found:
            raise OSError(NO_SOURCE)
        self.tree = _as_definition(copy.deepcopy(found[0]))
        if syntax.inspects_scope(self.tree.body) or syntax.contains(self.tree.body, ast.Global, ast.Nonlocal):
            raise OSError("it reads or writes a scope as a whole")
        _Simpler(function, members).generic_visit(self.tree)
        self.nodes = list(ast.walk(self.tree))
        self.locals = syntax.bound(self.nodes) | _stored(self.nodes)
        self._factory = self._compiled()

    def reporting(self, frame: object) -> Callable[..., object]:
        """The twin, which calls `frame.see`, `frame.call` and `frame.test` with the numbers of nodes."""
        cells = [each.cell_contents for each in self.function.__closure__ or ()]
        twin = self._factory(frame, *cells)
        twin.__defaults__, twin.__kwdefaults__ = self.function.__defaults__, self.function.__kwdefaults__
        return twin

    def _compiled(self) -> Callable[..., FunctionType]:
        tree = copy.deepcopy(self.tree)
        _Reporting({id(node): number for number, node in enumerate(ast.walk(tree))}).generic_visit(tree)
        tree.name = "twin_"
        factory = ast.parse(f"def factory({', '.join([_FRAME, *self.function.__code__.co_freevars])}): return twin_")
        assert isinstance(factory.body[0], ast.FunctionDef)
        factory.body[0].body.insert(0, tree)
        scope: dict[str, Callable[..., FunctionType]] = {}
        exec(
            compile(ast.unparse(ast.fix_missing_locations(factory)), REPORTING, "exec"),
            self.function.__globals__,
            scope,
        )
        return scope["factory"]


@functools.lru_cache(32)
def _parsed_file(text: str) -> tuple[ast.Module, dict[int, str]]:
    tokens = tokenize.generate_tokens(io.StringIO(text).readline)
    return ast.parse(text), {each.start[0]: each.string for each in tokens if each.type == tokenize.COMMENT}


def _start(node: ast.AST) -> tuple[str, int] | None:
    if isinstance(node, ast.FunctionDef):
        return node.name, min([node.lineno, *[each.lineno for each in node.decorator_list]])
    return ("<lambda>", node.lineno) if isinstance(node, ast.Lambda) else None


def _spans(node: ast.AST, code: CodeType) -> bool:
    """Whether the code came from this one of several lambdas on a line."""
    places = [(line, column) for line, _, column, end in code.co_positions() if end]
    return isinstance(node, ast.Lambda) and (node.body.lineno, node.body.col_offset) in places


def _stored(nodes: Sequence[ast.AST]) -> set[str]:
    """With the parameters of inner functions."""
    names = {each.id for each in nodes if isinstance(each, ast.Name) and isinstance(each.ctx, ast.Store)}
    return names | {each.arg for each in nodes if isinstance(each, ast.arg)}


def _as_definition(node: ast.AST) -> ast.FunctionDef:
    """Without decorators, annotations or defaults, which belong to a scope that is gone."""
    assert isinstance(node, ast.FunctionDef | ast.Lambda)
    tree = ast.parse("def function(): pass").body[0]
    assert isinstance(tree, ast.FunctionDef)
    tree.args, tree.name = node.args, getattr(node, "name", tree.name)
    tree.body = node.body if isinstance(node, ast.FunctionDef) else [ast.copy_location(ast.Return(node.body), node)]
    tree.args.defaults, tree.args.kw_defaults = [], [None] * len(tree.args.kwonlyargs)
    return ast.copy_location(tree, node)


class _Simpler(Rewriter):
    """Leaves fewer kinds of statement to translate."""

    def __init__(self, function: FunctionType, members: Sequence[str] | None) -> None:
        self._members, self._code = members, function.__code__
        self._class = ["", *function.__qualname__.split(".")][-2].lstrip("_")

    def rewritten(self, node: ast.AST) -> ast.AST | list[ast.stmt]:
        match node:
            case ast.arg():
                node.annotation = None
            case ast.FunctionDef():
                node.returns = None
            case ast.Attribute(attr=name) if name.startswith("__") and not name.endswith("__"):
                node.attr = f"_{self._class}{name}"
            case ast.Call(ast.Name("super"), []):
                node.args = [parsed("__class__"), parsed(self._code.co_varnames[0])]
            case ast.Call(ast.Name("recompute") | ast.Attribute(_, "recompute") as wrapper, [function, *args]):
                if ast.unparse(wrapper) != "self.recompute":  # It saves memory, and changes no result.
                    return ast.Call(function, args, [x for x in node.keywords if x.arg not in _RECOMPUTE_OPTIONS])
            case ast.AnnAssign(target, _, value):
                return ast.Assign([target], value) if value else ast.Pass()
            case ast.AugAssign(target, op, value):
                return ast.Assign([target], Augmented(parsed(ast.unparse(target)), op, value))
            case ast.Expr(ast.Call(ast.Attribute(ast.Name(name), method)) as call) if _is_in_place(method):
                if name in self._code.co_varnames:
                    return ast.Assign([ast.Name(name, ast.Store())], call)
            case ast.For(target, items, body, []) if ast.unparse(items) in _MEMBERS and not syntax.may_jump(body):
                names = [ast.unparse(each) for each in getattr(target, "elts", [target])]
                if self._members is not None and syntax.bound(body).isdisjoint(names):
                    return [self._turn(node, names, member) for member in self._members]
        return node

    def _turn(self, loop: ast.For, names: list[str], member: str) -> ast.stmt:
        layer = ast.Attribute(parsed("self"), member, ast.Load()) if member.isidentifier() else None
        values = dict(zip(names[::-1], [layer or parsed(f"getattr(self, {member!r})"), ast.Constant(member)]))
        body = [substituted(each, values) for each in loop.body]
        return ast.copy_location(ast.If(parsed(f"getattr(self, {member!r}, None) is not None"), body, []), loop)


class Augmented(ast.BinOp):
    """The value of `left += right`."""

    _fields = ast.BinOp._fields


def _is_in_place(method: str) -> bool:
    return method.endswith("_") and not method.startswith("_")


class _Reporting(Rewriter):
    def __init__(self, numbers: dict[int, int]) -> None:
        self._numbers = numbers

    def _report(self, method: str, node: ast.AST, *values: ast.expr) -> ast.Call:
        return ast.Call(parsed(f"{_FRAME}.{method}"), [ast.Constant(self._numbers[id(node)]), *values], [])

    def visit_JoinedStr(self, node: ast.JoinedStr) -> ast.AST:
        for part in node.values:
            if isinstance(part, ast.FormattedValue):
                part.value = self.applied(part.value)
        return self._report("see", node, node)

    def visit_match_case(self, node: ast.match_case) -> ast.AST:
        return node

    def rewritten(self, node: ast.AST) -> ast.AST:
        if isinstance(node, ast.If | ast.IfExp):
            node.test = self._report("test", node, node.test)
        if not isinstance(node, ast.expr) or isinstance(getattr(node, "ctx", None), ast.Store | ast.Del):
            return node
        if isinstance(node, ast.Starred | ast.Slice) or any(type(x) is ast.Slice for x in getattr(node, "elts", ())):
            return node
        value: ast.expr = node
        if isinstance(node, ast.Call):
            value = self._report("call", node, node.func, *node.args)
            value.keywords = node.keywords
        elif isinstance(node, Augmented):
            value = self._report("augment", node, node.left, node.right)
        elif isinstance(node, ast.Attribute):
            value = self._report("read", node, node.value)
        return self._report("see", node, value)
