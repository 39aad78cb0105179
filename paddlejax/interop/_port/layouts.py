"""Chooses which values of the port are channels-last.

Code has one meaning, so all tensors that ever stood at one place in it must be laid out alike. They form a *web*, which
reaches through variables, lists and calls with no analysis of those, since a run has shown where each tensor went.
"""

from __future__ import annotations

import ast
from collections.abc import Iterable, Sequence
from enum import IntEnum

from paddlejax.interop._port.trees import parsed
from paddlejax.interop._port.values import Seen, tensors_in

TO_LAST, TO_FIRST = "jnp.moveaxis(x, 1, -1)", "jnp.moveaxis(x, -1, 1)"


class Wish(IntEnum):
    """The strongest in a web wins. Layers that lose get conversions around them."""

    NONE = 0
    MADE_LAST = 1
    LAYER_TAKES_PLAIN = 2
    LAYER_TAKES_LAST = 3
    MUST_STAY = 4


class Layouts:
    def __init__(self, strays: Iterable[Seen]) -> None:
        self._parents: dict[Seen, Seen] = {}
        self._wishes: dict[Seen, Wish] = dict.fromkeys(strays, Wish.MUST_STAY)
        self._asked: set[Seen] = set()  # Those that some code has had to make channels-last.
        self.changes = Wish.NONE  # The strongest kind since `settle`.

    def _root(self, seen: Seen) -> Seen:
        while (parent := self._parents.get(seen)) is not None:
            self._parents[seen], seen = self._parents.get(parent, parent), parent
        return seen

    def _wish_of(self, root: Seen) -> Wish:
        return Wish.MUST_STAY if root.ndim < 2 else self._wishes.get(root, Wish.NONE)

    def unite(self, values: object) -> None:
        """Put the tensors in `values` into one web."""
        roots = list(dict.fromkeys(map(self._root, tensors_in(values))))
        if len(roots) > 1:
            self._wishes[roots[0]], self.changes = max(map(self._wish_of, roots)), Wish.MUST_STAY
            self._parents |= dict.fromkeys(roots[1:], roots[0])

    def wish(self, values: object, wish: Wish) -> None:
        for root in {self._root(each) for each in tensors_in(values) if each.ndim > 2}:
            if wish > self._wish_of(root):
                self._wishes[root], self.changes = wish, max(wish, self.changes)

    def is_last(self, values: object) -> bool:
        """Whether any of these tensors is channels-last."""
        wishes = {self._wish_of(self._root(each)) for each in tensors_in(values) if each.ndim > 2}
        return not wishes.isdisjoint((Wish.MADE_LAST, Wish.LAYER_TAKES_LAST))

    def is_wanted_last(self, values: object) -> bool:
        """Whether an operation that can give these tensors in either layout should give them channels-last."""
        return self.is_last(values) or not self._asked.isdisjoint(tensors_in(values))

    def settle(self) -> bool:
        """Whether nothing has changed since the last call. What followed from webs that have grown is forgotten."""
        changes, self.changes = self.changes, Wish.NONE
        if changes > Wish.MADE_LAST:
            self._wishes = {root: wish for root, wish in self._wishes.items() if wish > Wish.MADE_LAST}
            self._asked.clear()
        return not changes

    def taken(self, code: ast.expr, values: Sequence[object], last: bool) -> ast.expr:
        """`code`, whose values were these, for an operation that takes the layout `last`."""
        if isinstance(code, ast.List | ast.Tuple) and not any(isinstance(each, ast.Starred) for each in code.elts):
            columns = zip(*[each for each in values if isinstance(each, list | tuple)])
            return type(code)([self.taken(*pair, last) for pair in zip(code.elts, columns)], ast.Load())
        if isinstance(code, ast.Dict) and all(isinstance(each, ast.Constant) for each in code.keys):
            columns = zip(*[each.values() for each in values if isinstance(each, dict)])
            return ast.Dict(code.keys, [self.taken(*pair, last) for pair in zip(code.values, columns)])
        if last and (asked := {each for each in tensors_in(values) if each.ndim > 2} - self._asked):
            self._asked |= asked
            self.changes = max(self.changes, Wish.MADE_LAST)
        return self._converted(code, values, last, TO_LAST if last else TO_FIRST)

    def given(self, code: ast.expr, values: Sequence[object], last: bool) -> ast.expr:
        """`code`, which gives the layout `last`, in that of the web of its `values`."""
        if last:
            self.wish(values, Wish.MADE_LAST)
        return self._converted(code, values, last, TO_FIRST if last else TO_LAST)

    def _converted(self, code: ast.expr, values: Sequence[object], last: bool, conversion: str) -> ast.expr:
        tensors = list(tensors_in(values))
        if all(each.ndim <= 2 for each in tensors):
            return code
        self.unite([each for each in tensors if each.ndim > 2])
        if self.is_last(tensors) == last:
            return code
        if all(isinstance(each, Seen) and each.ndim > 1 for each in values):
            return parsed(conversion, x=code)
        if all(type(each) is list and all(type(x) is Seen and x.ndim > 1 for x in each) for each in values):
            return parsed(f"[{conversion} for x in items]", items=code)
        return parsed(f"jax.tree.map(lambda x: {conversion} if jnp.ndim(x) > 2 else x, tree)", tree=code)
