"""Makes one constructor from the expressions that would build each instance. What differs becomes a parameter."""

from __future__ import annotations

import ast
import copy
import itertools
import re
from collections import Counter
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from paddlejax.interop._port.trees import identifier, parsed

Column = Sequence[ast.expr | None]  # A term for each instance, or None where any will do.
Names = Callable[[str], Sequence[str]]
SIZES = ("in_features", "out_features", "num_features", "features", "num_embeddings", "shape")
_PARTS = (ast.Call, ast.List, ast.Dict, ast.Name, ast.Attribute)
_DATA = (ast.Constant, ast.UnaryOp, ast.List, ast.Tuple)
LATER = "later_"  # The start of a name that stands for a layer whose class is not finished.


class Hints(NamedTuple):
    """A constructor's parameters, and the integers that it multiplies or divides by."""

    names: Container[str] = ()
    factors: Container[object] = ()


@dataclass
class Parameter:
    name: str
    column: list[ast.expr | None]
    is_size: bool
    is_flag: bool = False  # Where it is None, a part is left out.

    @property
    def differs(self) -> bool:
        return len({ast.unparse(each) for each in self.column if each}) > 1

    @property
    def default(self) -> str | None:
        """The usual value of an option."""
        texts = Counter(ast.unparse(each) for each in self.column if each)
        usual = "None" if "None" in texts else "False" if "False" in texts else texts.most_common(1)[0][0]
        is_odd = "." in usual and usual[0].isdigit() and len(usual) > 6 and texts[usual] == 1
        if self.is_size or is_odd or re.search(rf"[\[{{]|\w\(|lambda|{LATER}", usual):
            return "None" if None in self.column else None
        return usual


class Unifier:
    """`hints` come from the user's constructor. Unless it `names_sizes`, those that never differ stay numbers."""

    def __init__(self, count: int, hints: Hints, names_sizes: bool) -> None:
        self.count, self.parameters = count, list[Parameter]()
        self._hints, self._names_sizes = hints, names_sizes

    def unified(self, column: Column, names: Names, slot: str = "", is_size: bool = False) -> ast.expr:
        """`names` gives the names that the parameter for a slot should have, the best first."""
        column = _padded(column)
        terms = [each for each in column if each]
        first, texts, heads = (
            terms[0],
            {ast.unparse(each) for each in terms},
            {_head(x) for x in terms if not _is_none(x)},
        )
        if len(heads) == 1 and None not in heads:
            return (
                self._optional(column, names, slot) if "None" in texts else self._each_part(first, column, names, slot)
            )
        if sequence := self._repeated(column, names) or self._with_optional_run(column, names):
            return sequence
        lengths = {len(each.elts) if isinstance(each, ast.Tuple) else None for each in terms}
        if slot in ("kernel_size", "shape") and len(lengths) == 1 and None not in lengths:
            return self._each_part(first, column, names, slot)
        is_size = (is_size or slot in SIZES) and self.count > 1 and texts != {"1"} and all(map(str.isdecimal, texts))
        if len(texts) == 1 and LATER not in ast.unparse(first):
            is_named = names(slot)[0] in self._hints.names
            if is_named and any(each.name == names(slot)[0] for each in self.parameters):
                return self._derived(column) or first
            if not (is_size and (is_named or self._names_sizes)):
                return first
        if len(texts) == 2 and "None" in texts and any(each.startswith(("partial(", "lambda")) for each in texts):
            return self._optional(column, names, slot)
        is_activation = not slot and all(
            re.fullmatch(r"(partial\()?(nnx|jnp|jax.nn)\.[a-z_0-9]+(,.*)?", x) for x in texts
        )
        return self._parameter(column, [*["activation"] * is_activation, *names(slot)], is_size)

    def _optional(self, column: Column, names: Names, slot: str) -> ast.IfExp:
        """A part that only some instances have. A size that only it needs can tell which."""
        count, flags = len(self.parameters), [each and ast.Constant(not _is_none(each)) for each in column]
        made = self.unified([None if each is None or _is_none(each) else each for each in column], names, slot)
        own = [each for each in self.parameters[count:] if each.is_size]
        if len(own) == 1 and not self._derived(flags):
            own[0].is_flag = True
            return ast.IfExp(parsed(own[0].name), made, ast.Constant(None))
        return ast.IfExp(self._parameter(flags, [f"use_{each}" for each in names("")], False), made, ast.Constant(None))

    def _each_part(self, first: ast.expr, column: Column, names: Names, slot: str) -> ast.expr:
        new = copy.copy(first)
        for field in ("args", "elts", "values"):
            for place in range(len(items := list(getattr(first, field, ())))):
                items[place] = self.unified([each and getattr(each, field)[place] for each in column], names, slot)
            vars(new).update({field: items} if items else {})
        for place, old in enumerate(keywords := list(getattr(first, "keywords", ()))):
            values = [each and vars(each)["keywords"][place].value for each in column]
            keywords[place] = ast.keyword(
                old.arg, self.unified(values, names, old.arg, vars(old).get("is_size", False))
            )
        vars(new).update({"keywords": keywords} if keywords else {})
        return new

    def _repeated(self, column: Column, names: Names) -> ast.expr | None:
        """Lists of several lengths, each of which holds like layers."""
        lists = [(_items(each) or []) if each else None for each in column]
        items = [item for each in lists for item in each or ()]
        makers = {ast.unparse(getattr(each, "func", each)) for each in column if each}
        if [] in lists or len(makers) > 1 or any(LATER in ast.unparse(each) for each in items):
            return None
        heads, before = {_head(each) for each in items}, list(self.parameters)
        loop = None
        if len(heads) == 1 and None not in heads and isinstance(items[0], ast.Call) and not items[0].args:
            loop = self._loop(items[0], lists, names)
        elif all(len({ast.unparse(item) for item in each}) == 1 for each in lists if each):
            item = self.unified([each[0] if each else None for each in lists], names)
            if not any(_holds_modules(each.column) for each in self.parameters[len(before) :]):
                loop = parsed("[item for _ in range(depth)]", item=item, depth=self._depth(lists))
        if loop is None:
            self.parameters = before
            return None
        return parsed("nnx.List(items)" if "List" in makers.pop() else "nnx.Sequential(*items)", items=loop)

    def _with_optional_run(self, column: Column, names: Names) -> ast.expr | None:
        """Sequences that are alike, but for a run of layers that only some have."""
        if not all(isinstance(x, ast.Call) and ast.unparse(x.func) == "nnx.Sequential" for x in column if x):
            return None
        lists = [_items(each) if each else None for each in column]
        outlines = sorted({tuple(map(_head, each)) for each in lists if each is not None}, key=len)
        if len(outlines) != 2 or not (gap := len(outlines[1]) - len(outlines[0])) or not outlines[0]:
            return None
        short, long = outlines
        start = next((n for n in range(len(short) + 1) if long[:n] + long[n + gap :] == short), None)
        if start is None or None in long[start : start + gap]:
            return None
        runs: list[ast.expr | None] = []
        shared: list[list[ast.expr] | None] = []
        for items in lists:
            end = start + gap * (len(items or ()) == len(long))
            runs.append(None if items is None else ast.List(items[start:end]) if end > start else ast.Constant(None))
            shared.append(items and items[:start] + items[end:])
        parts = [self.unified([each[n] if each else None for each in shared], names) for n in range(len(short))]
        run = self._optional(runs, lambda slot: names(slot) if slot else [f"{names('')[0]}_{start}"], "")
        run.orelse = ast.List([])
        return ast.Call(parsed("nnx.Sequential"), [*parts[:start], ast.Starred(run), *parts[start:]], [])

    def _depth(self, lists: Sequence[Sequence[ast.expr] | None]) -> ast.expr:
        return self._parameter([ast.Constant(len(each)) if each else None for each in lists], ["depth"], True)

    def _loop(self, first: ast.Call, lists: Sequence[Sequence[ast.expr] | None], names: Names) -> ast.expr:
        """Calls of one class. An argument that differs within a list comes from a parameter that is a list too."""
        keywords, turns = [], {}
        for place, keyword in enumerate(first.keywords):
            rows, name = [[vars(x)["keywords"][place].value for x in each or ()] for each in lists], str(keyword.arg)
            if any(len({ast.unparse(value) for value in row}) > 1 or _holds_modules(row) for row in rows):
                listed = [ast.List(row, ast.Load()) if row else None for row in rows]
                turns[f"each_{name}"] = self._parameter(
                    listed, [name if name.endswith("s") else f"{name}s", name], False
                )
                keywords.append(ast.keyword(name, parsed(f"each_{name}")))
            else:
                is_size = vars(keyword).get("is_size", False)
                keywords.append(
                    ast.keyword(name, self.unified([x[0] if x else None for x in rows], names, name, is_size))
                )
        sources = [ast.unparse(each) for each in turns.values()] or [f"range({ast.unparse(self._depth(lists))})"]
        source = f"zip({', '.join(sources)}, strict=True)" if sources[1:] else sources[0]
        return parsed(f"[item_ for {', '.join(turns) or '_'} in {source}]", item_=ast.Call(first.func, [], keywords))

    def _derived(self, column: Column, is_size: bool = False, by_ratio: bool = True) -> ast.expr | None:
        """The column from a parameter that there is already. One for modules would make two attributes share them."""
        if _holds_modules(column):
            return None
        for other in self.parameters:
            pairs = [(ast.unparse(mine), theirs) for mine, theirs in zip(column, other.column) if mine]
            known = [(mine, ast.unparse(theirs)) for mine, theirs in pairs if theirs]
            if (
                known
                and all(mine == theirs for mine, theirs in known)
                and (len(known) == len(pairs) or not other.is_flag)
            ):
                other.column = [theirs or mine for mine, theirs in zip(column, other.column)]
                other.is_size |= is_size
                return parsed(other.name)
        for other in self.parameters if by_ratio else ():
            pairs = [(ast.unparse(mine), theirs) for mine, theirs in zip(column, other.column) if mine]
            if text := _ratio({(mine, ast.unparse(theirs) if theirs else "") for mine, theirs in pairs}, self._hints):
                return parsed(text.format(other.name))
        return None

    def _parameter(self, column: Column, names: Sequence[str], is_size: bool) -> ast.expr:
        if derived := self._derived(column, is_size, by_ratio=names[0] not in self._hints.names):
            return derived
        taken = {"self", "rngs", *[each.name for each in self.parameters]}
        name = identifier(next((each for each in names if each not in taken), names[-1]), taken)
        self.parameters.append(Parameter(name, list(column), is_size))
        return parsed(name)


def _holds_modules(column: Column) -> bool:
    return any(re.search(rf"\b[A-Z]\w*\(|{LATER}", ast.unparse(each)) for each in column if each)


def _ratio(pairs: set[tuple[str, str]], hints: Hints) -> str | None:
    """How the first of each pair of integers follows from the second. A single pair counts only with a hint."""
    if not all(x.isdecimal() and y.isdecimal() and int(y) for x, y in pairs):
        return None
    numbers = [(int(x), int(y)) for x, y in pairs]
    most, other = max(numbers)
    if len(pairs) < 2 and (not most or max(most, other) / min(most, other) not in hints.factors):
        return None
    if most > other:
        return f"{most // other} * {{}}" if all(x == most // other * y for x, y in numbers) else None
    return next((f"{{}} // {n}" for n in (2, other // max(most, 1)) if all(x == y // n for x, y in numbers)), None)


def _is_none(term: ast.expr) -> bool:
    return isinstance(term, ast.Constant) and term.value is None


def _head(term: ast.expr) -> object:
    """What terms must share to be built by the same code. It is None for one that is kept whole."""
    match term:
        case ast.Call(ast.Name("partial") | ast.Call()):
            return None if ast.unparse(term.func) == "partial" else (ast.unparse(term.func), len(term.args))
        case ast.Call(function, args, keywords) if keywords or any(isinstance(each, _PARTS) for each in args):
            displays = tuple(_head(each) if isinstance(each, ast.List | ast.Dict) else 0 for each in args)
            return ast.unparse(function), displays, *[each.arg for each in keywords]
        case ast.List(items) if not all(isinstance(each, _DATA) for each in items):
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
