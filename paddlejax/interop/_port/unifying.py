"""Makes one constructor from the expressions that would build each instance. What differs becomes a parameter."""

from __future__ import annotations

import ast
import copy
import itertools
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from paddlejax.interop._port.trees import identifier, parsed

Column = Sequence[ast.expr | None]  # A term for each instance, or None where any will do.
SIZES = ("in_features", "out_features", "num_features", "features", "num_embeddings", "shape")
LATER = "later_"  # The start of a name that stands for a layer whose class is not finished.


@dataclass
class Parameter:
    name: str
    column: list[ast.expr | None]
    is_size: bool

    @property
    def default(self) -> str | None:
        """The usual value of an option."""
        texts = Counter(ast.unparse(each) for each in self.column if each)
        usual = "None" if "None" in texts else "False" if "False" in texts else texts.most_common(1)[0][0]
        if self.is_size or "(" in usual.lstrip("(") or "lambda" in usual or LATER in usual:
            return "None" if None in self.column else None
        return usual


class Unifier:
    def __init__(self, count: int) -> None:
        self.count, self.parameters = count, list[Parameter]()

    def unified(self, column: Column, names: Callable[[str], Sequence[str]], slot: str = "") -> ast.expr:
        """`names` gives the names that the parameter for a slot should have, the best first."""
        terms = [each for each in column if each]
        first, texts = terms[0], {ast.unparse(each) for each in terms}
        if any(_is_none(each) for each in terms) and len({_head(x) for x in terms if not _is_none(x)} - {None}) == 1:
            if all(_is_none(each) or _head(each) for each in terms):
                flags = [each and ast.Constant(not _is_none(each)) for each in column]
                flag = self._parameter(flags, [f"use_{each.strip('_')}" for each in names("")], False)
                made = self.unified([None if each is None or _is_none(each) else each for each in column], names, slot)
                return ast.IfExp(flag, made, ast.Constant(None))
        column = _padded(column)
        terms = [each for each in column if each]
        if len({_head(each) for each in terms}) == 1 and _head(first := terms[0]):
            return self._each_part(first, column, names, slot)
        if repeated := self._repeated(column, names):
            return repeated
        if isinstance(first, ast.Tuple) and slot in ("kernel_size", "shape"):
            if all(isinstance(each, ast.Tuple) and len(each.elts) == len(first.elts) for each in terms):
                return self._each_part(first, column, names, slot)
        is_size = slot in SIZES and self.count > 1 and texts != {"1"} and all(map(str.isdecimal, texts))
        if len(texts) == 1 and not is_size and LATER not in ast.unparse(first):
            return first
        return self._parameter(column, names(slot), is_size)

    def _each_part(self, first: ast.expr, column: Column, names: Callable[[str], Sequence[str]], slot: str) -> ast.expr:
        new = copy.copy(first)
        for field in ("args", "elts", "values"):
            for place in range(len(items := list(getattr(first, field, ())))):
                items[place] = self.unified([each and getattr(each, field)[place] for each in column], names, slot)
            vars(new).update({field: items} if items else {})
        if isinstance(new, ast.Call):
            columns = {x.arg: [each and vars(each)["keywords"][n].value for each in column] for n, x in enumerate(new.keywords)}  # fmt: skip
            new.keywords = [ast.keyword(key, self.unified(each, names, str(key))) for key, each in columns.items()]
        return new

    def _repeated(self, column: Column, names: Callable[[str], Sequence[str]]) -> ast.expr | None:
        """Lists of several lengths, each of which holds like layers."""
        lists = [each and _items(each) for each in column]
        if not all(x and len({ast.unparse(item) for item in x}) == 1 for x, each in zip(lists, column) if each):
            return None
        first = next(each for each in column if each)
        if len({ast.unparse(vars(each)["func"]) for each in column if each}) > 1:
            return None
        item = self.unified([each[0] if each else None for each in lists], names)
        depth = self._parameter([ast.Constant(len(each)) if each else None for each in lists], ["depth"], True)
        items = parsed("[item for _ in range(depth)]", item=item, depth=depth)
        return parsed("nnx.List(items)" if "List" in ast.unparse(vars(first)["func"]) else "nnx.Sequential(*items)", items=items)

    def _parameter(self, column: Column, names: Sequence[str], is_size: bool) -> ast.expr:
        for other in self.parameters:
            for text, derive in _relations(column, other.column):
                if all(not mine or (theirs and derive(theirs) == ast.unparse(mine)) for mine, theirs in zip(column, other.column)):
                    other.is_size |= is_size and text == "{}"
                    return parsed(text.format(other.name))
        taken = {"self", "rngs", *[each.name for each in self.parameters]}
        name = identifier(next((each for each in names if each not in taken), names[-1]), taken)
        self.parameters.append(Parameter(name, list(column), is_size))
        return parsed(name)


def _relations(column: Column, other: Column) -> Iterator[tuple[str, Callable[[ast.expr], str]]]:
    """Ways in which a column might follow from another. A single pair of numbers is no evidence of a ratio."""
    yield "{}", ast.unparse
    pairs = {(ast.unparse(x), ast.unparse(y)) for x, y in zip(column, other) if x and y}
    if len(pairs) > 1 and all(x.isdecimal() and y.isdecimal() and int(y) for x, y in pairs):
        mine, theirs = max((int(x), int(y)) for x, y in pairs)
        if mine > theirs:
            yield f"{mine // theirs} * {{}}", lambda term: str(mine // theirs * int(ast.unparse(term)))
        elif mine and (divisor := theirs // mine) > 1:
            for each in {divisor, 2}:
                yield f"{{}} // {each}", lambda term, each=each: str(int(ast.unparse(term)) // each)  # type: ignore[misc]


def _is_none(term: ast.expr) -> bool:
    return isinstance(term, ast.Constant) and term.value is None


def _head(term: ast.expr) -> object:
    """What terms must share to be built by the same code. It is None for one that is kept whole."""
    match term:
        case ast.Call(ast.Name("partial") | ast.Call()):
            return None if ast.unparse(term.func) == "partial" else (ast.unparse(term.func), len(term.args))
        case ast.Call(function, args, keywords) if keywords or any(isinstance(x, ast.Call | ast.List | ast.Dict | ast.Name | ast.Attribute) for x in args):  # fmt: skip
            return ast.unparse(function), tuple(_head(x) if isinstance(x, ast.List | ast.Dict) else 0 for x in args), *[x.arg for x in keywords]  # fmt: skip
        case ast.List(items) if any(not isinstance(each, ast.Constant | ast.UnaryOp | ast.List | ast.Tuple) for each in items):
            return len(items)
        case ast.Dict(keys, values) if any(isinstance(each, ast.Call) for each in values):
            return tuple(ast.unparse(each) for each in keys if each)
    return None


def _items(term: ast.expr) -> list[ast.expr] | None:
    match term:
        case ast.Call(ast.Attribute(_, "List"), [ast.List(items)]) | ast.Call(ast.Attribute(_, "Sequential"), items):
            return items
    return None


def _padded(column: Column) -> Column:
    """Sequences that differ only by an activation at the end get the same length."""
    terms = [each for each in column if each]
    if not all(isinstance(each, ast.Call) and ast.unparse(each.func) == "nnx.Sequential" for each in terms):
        return column
    lists = [vars(each)["args"] for each in terms]
    shortest, longest = min(map(len, lists)), max(map(len, lists))
    if longest != shortest + 1 or any(isinstance(each[-1], ast.Call) for each in lists if len(each) == longest):
        return column
    filler = [parsed("nnx.identity")]
    return [each and ast.Call(vars(each)["func"], (vars(each)["args"] + filler)[:longest], []) for each in column]


def compressed(items: Sequence[ast.expr]) -> list[ast.expr]:
    """A list's items, with a loop for each run of like layers."""
    short: list[ast.expr] = []
    for text, group in itertools.groupby(items, ast.unparse):
        run = list(group)
        loop = parsed(f"[item for _ in range({len(run)})]", item=run[0])
        short += [ast.Starred(loop, ast.Load())] if len(run) > 1 and "rngs" in text else run
    return short
