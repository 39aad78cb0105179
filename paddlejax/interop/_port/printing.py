"""Syntax trees as formatted source."""

from __future__ import annotations

import ast
import copy
import functools
import inspect
import io
import itertools
import json
import re
import textwrap
import tokenize
from collections.abc import Iterable, Iterator, Sequence

from paddlejax._builder.rewriting import syntax
from paddlejax.interop._port import helpers
from paddlejax.interop._port.trees import BESIDE, Rewriter

WIDTH = 120
_IMPORTS = {
    "partial": "from functools import partial",
    "Path": "from pathlib import Path",
    "Callable": "from collections.abc import Callable",
    "Sequence": "from collections.abc import Sequence",
    "jax": "import jax",
    "jnp": "import jax.numpy as jnp",
    "np": "import numpy as np",
    "optax": "import optax",
    "ocp": "import orbax.checkpoint as ocp",
    "nnx": "from flax import nnx",
    "lax": "from jax import lax",
}
_TEXT = r"""#.*|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'"""  # A comment or a string, which is matched to be passed over.
_POWER = re.compile(_TEXT + r"|(?<![\w.)\]])([\w.]+) \*\* (?:\((-[\d.]+)\)|([\w.]+)(?![\w.(\[]))")
_LOOSEST_FIRST = (("if", "else"), ("or",), ("and",), ("+", "-"), ("*", "/", "//", "@", "%"))
_THIRD_PARTY = ("jax", "numpy", "flax", "optax", "orbax")


def text_of(tree: ast.stmt, indent: str = "") -> str:
    lines = ast.unparse(ast.fix_missing_locations(_Spelling().applied(copy.deepcopy(tree)))).splitlines()
    for number, (line, after) in enumerate(list(itertools.pairwise(lines))):
        if (comment := line.lstrip()).startswith(BESIDE):
            joined = f"{after}  {comment.removeprefix(BESIDE)}"
            fits = len(indent + joined) <= WIDTH and not after.lstrip().startswith("#")
            lines[number : number + 2] = (BESIDE, joined) if fits else (line.replace(BESIDE, "", 1), after)
    lines = [_hugged(line) for line in _spaced([line for line in lines if line != BESIDE])]
    return "\n".join(part for line in lines for part in _wrapped(indent + line if line else ""))


def _spaced(lines: Sequence[str]) -> Iterator[str]:
    """With an empty line after each inner function, and none before one that starts a block."""
    depths: list[int] = []  # Of the functions that are open.
    for before, line, after in zip(["", *lines], lines, [*lines[1:], ""]):
        depth = len(line) - len(line.lstrip())
        if not line:
            yield from [line] * (not before.endswith(":") and bool(after))
            continue
        if before and depths and depth <= depths[-1]:
            yield ""
        depths = [each for each in depths if each < depth] + [depth] * line.lstrip().startswith("def ")
        yield line


def _hugged(line: str) -> str:
    """`x**2`, where both operands are names or numbers."""
    return _POWER.sub(lambda found: f"{found[1]}**{found[2] or found[3]}" if found[1] else found[0], line)


def _is_atom(node: ast.expr) -> bool:
    return isinstance(node.operand if isinstance(node, ast.UnaryOp) else node, ast.Name | ast.Constant)


class _Spelling(Rewriter):
    """What a formatter would write, and `ast.unparse` does not."""

    def visit_JoinedStr(self, node: ast.JoinedStr) -> ast.AST:
        text = ast.unparse(node)
        return ast.Name(text if '"' in text else text.replace("'", '"'))

    def rewritten(self, node: ast.AST) -> ast.AST:
        match node:
            case ast.Expr(ast.Name(text)) if text.startswith('"') and not hasattr(node, "is_remark"):
                first_line = text.partition("\\")[0].strip('"')  # Of a docstring.
                return ast.Expr(ast.Name(f'"""{first_line}"""'))
            case ast.Constant(str(text)):
                return ast.Name(json.dumps(text, ensure_ascii=not text.isprintable()))
            case ast.Assign([ast.Name() | ast.Attribute() | ast.Subscript() as target], ast.BinOp(left, op, right)):
                if vars(node).get("is_augmented") and ast.unparse(target) == ast.unparse(left):
                    return ast.AugAssign(target, op, right)
            case ast.Assign(value=ast.Tuple([_, _, *_]) as items) | ast.Return(ast.Tuple([_, _, *_]) as items):
                if len(text := ast.unparse(items)[1:-1]) < 80:
                    vars(node)["value"] = ast.Name(text)
            case ast.Call(ast.Name("zip"), [_, _, *_] | [ast.Starred()], []):
                node.keywords = [ast.keyword("strict", ast.Constant(False))]
            case ast.Slice(lower, upper, None) if any(each and not _is_atom(each) for each in (lower, upper)):
                return ast.Name(
                    f"{ast.unparse(lower) if lower else ''} : {ast.unparse(upper) if upper else ''}".strip()
                )
            case ast.arg(name, ast.expr() as annotation):
                return ast.arg(f"{name}: {ast.unparse(annotation)}")
            case ast.Call(args=[ast.GeneratorExp() as items], keywords=[]):
                node.args = [ast.Name(ast.unparse(items)[1:-1])]
        return node


def _wrapped(line: str, is_inside: bool = False) -> list[str]:
    """Breaks at the loosest operators, or else opens the outermost brackets that hold the most, until it fits."""
    code = line.lstrip()
    indent = line[: -len(code)]
    if len(line) > WIDTH and code.startswith("#"):
        return textwrap.wrap(line, WIDTH, subsequent_indent=f"{indent}# ")
    if len(line) <= WIDTH or code.startswith('"""') or not (groups := list(_brackets(code))):
        return [line]
    if is_inside and len(operands := _operands(code)) > 1:
        return [each for operand in operands for each in _wrapped(indent + operand, True)]
    if not is_inside and (found := re.fullmatch(r"(return |[\w., ]+ = )(.*)", code)) and _operands(found[2])[1:]:
        return [f"{indent}{found[1]}(", *_wrapped(f"{indent}    {found[2]}", True), f"{indent})"]
    start, *commas, end = max(groups, key=lambda group: group[-1] - group[0])
    while (
        not commas
        and code[start + 1] in "[{"
        and (inner := next(_brackets(code[start + 1 : end])))[-1] == end - start - 2
    ):
        start, *commas, end = [start + 1 + each for each in inner]  # As in `nnx.List([`.
    head, inside, tail = code[: start + 1], code[start + 1 : end], code[end:]
    parts = [code[low + 1 : high].strip() + "," for low, high in zip([start, *commas], [*commas, end])]
    if (len(indent) + 4 + len(inside) <= WIDTH and not (commas and head.endswith("["))) or not commas:
        parts = [inside]
        if len(indent) + 4 + len(inside) > WIDTH and (
            loop := re.fullmatch(r"(.*\)) (for (?:_|each_.*) in .*)", inside)
        ):
            parts = list(loop.groups())
    lines = [each for part in parts if part != "," for each in _wrapped(f"{indent}    {part}", True)]
    return [indent + head, *lines, indent + tail] if inside else [line]


def _operands(code: str) -> list[str]:
    """An expression, cut before each of its loosest operators."""
    masked = list(re.sub(_TEXT, lambda found: "_" * len(found[0]), code))
    for start, *_, end in _brackets(code):
        masked[start:end] = "_" * (end - start)
    outside = "".join(masked)
    for signs in _LOOSEST_FIRST if " for " not in outside else ():
        if cuts := [each.start() for each in re.finditer(r" (\S+)(?= )", outside) if each[1] in signs]:
            return [code[start:end].strip() for start, end in itertools.pairwise([0, *cuts, len(code)])]
    return [code]


def _brackets(code: str) -> Iterator[list[int]]:
    """For each outermost pair, the places of its brackets and of the commas between its items."""
    depth, group, is_one_item = 0, [], False
    try:
        for token in tokenize.generate_tokens(io.StringIO(code).readline):
            is_sign = token.type == tokenize.OP
            depth += is_sign and token.string in "([{"
            if depth == 1 and is_sign and (token.string in "([{)]}" or (token.string == "," and not is_one_item)):
                group.append(token.start[1])
            is_one_item = (is_one_item or (depth == 1 and token.string == "for")) and depth > 0
            if is_sign and token.string in ")]}" and not (depth := depth - 1):
                yield group
                group, is_one_item = [], False
    except tokenize.TokenError:
        return


@functools.cache
def _helpers() -> list[str]:
    lines = [line.partition("  # type: ignore")[0] for line in inspect.getsource(helpers).splitlines()]
    return [
        "\n".join(
            lines[min(each.lineno for each in (node, *getattr(node, "decorator_list", ()))) - 1 : node.end_lineno]
        )
        for node in ast.parse("\n".join(lines)).body
        if isinstance(node, ast.FunctionDef | ast.ClassDef | ast.Assign)
    ]


def module_text(docstring: str, parts: Sequence[str], kernels: Sequence[str] = (), imports: Iterable[str] = ()) -> str:
    """A file with these definitions, after the helpers, `kernels` and imports that they need."""
    read, used = syntax.read([ast.parse("\n".join(parts))]), list[str]()
    for text in reversed([*_helpers(), *kernels]):
        tree = ast.parse(text).body[0]
        hooks = [tree.value] if isinstance(tree, ast.Expr) else getattr(tree, "decorator_list", [])
        completed = {ast.unparse(each).partition(".def")[0] for each in hooks}  # As by `@name.defjvp`.
        if read & (syntax.bound([tree]) | completed):
            read |= syntax.read([tree])
            used.insert(0, text)
    short = [each for each in used if "\n" not in each and each in _helpers()]
    lines = {*imports, *[line for name, line in _IMPORTS.items() if name in read]}
    lines = {line for line in lines if line.split()[-1].partition(".")[0] in read}
    groups = [
        _sorted(x for x in lines if x.split()[1].startswith(_THIRD_PARTY) == outside) for outside in (False, True)
    ]
    head = "\n\n".join(filter(None, [f'"""{docstring}"""', *groups, "\n".join(short)]))
    body = "\n\n\n".join([*[each for each in used if each not in short], *parts])
    return head + "\n" * (3 if short or body.startswith(("def ", "class ", "@")) else 2) + body + "\n"


def _sorted(imports: Iterable[str]) -> str:
    """As isort does, with the names from one module joined."""
    names: dict[str, list[str]] = {}
    for line in sorted(imports, key=lambda line: (line.startswith("from"), line.lower())):
        start, name = line.rsplit(" ", 1) if line.startswith("from") and " as " not in line else (line, "")
        names.setdefault(start, []).append(name)
    return "\n".join(f"{start} {', '.join(each)}".rstrip() for start, each in names.items())
