"""Translates calls: of layers, of the user's functions, of Paddle's and of Python's."""

from __future__ import annotations

import ast
import functools
from collections.abc import Callable, Hashable, Sequence

from paddlejax import nn
from paddlejax.interop._port.context import Definition, Member, local_name
from paddlejax.interop._port.expressions import Expressions
from paddlejax.interop._port.layouts import Wish
from paddlejax.interop._port.lookup import with_fallback
from paddlejax.interop._port.observing import Call
from paddlejax.interop._port.sites import Argument, Spelling, bound, uniform
from paddlejax.interop._port.sources import is_inner
from paddlejax.interop._port.trees import Unportable, parsed
from paddlejax.interop._port.units import Unit
from paddlejax.interop._port.values import Seen, defaults_of, has_tensors, home_of, is_api
from paddlejax.nn.layer.layers import Layer

_CONTAINER_FUNCTIONS = (len, zip, enumerate, reversed, list, tuple, iter, next, map, filter, dict, isinstance, type)


class Calls(Expressions):
    returned: set[ast.expr]  # The expressions that are results of the whole model.

    def definition(self, unit: Unit) -> Definition | None:
        raise NotImplementedError

    def call(self, node: ast.Call) -> ast.expr:
        calls = self.unit.calls[node]
        if not all(call.is_pure for call in calls) and not calls[0].frame:
            raise Unportable("it asks Python for random numbers or the time, which jitted code would do only once")
        uniform([self._category(call) for call in calls], self.unit.owners[node], "the function that is called")
        callee = calls[0].callee
        if callable(callee) and is_api(callee):
            return self._paddle(node, callee)
        if isinstance(callee, Layer):
            code = self._with_arguments(self.expression(node.func), node)
            vars(code)["has_effect"] = True
            return code
        return self._users(node) if calls[0].frame else self._python(node, callee)

    def _category(self, call: Call) -> Hashable:
        if call.frame and not isinstance(call.callee, Layer):
            unit = self.context.units.of(call.frame)
            return unit.name if unit.kind else unit
        return call.callee if is_api(call.callee) else isinstance(call.callee, Layer)

    def _given(self, node: ast.Call) -> tuple[list[ast.expr], list[ast.keyword]]:
        """Without the `*args` and `**kwargs` that were always empty."""
        args = [
            x for x in node.args if not isinstance(x, ast.Starred) or any(each != () for each in self.values[x.value])
        ]
        return args, [each for each in node.keywords if each.arg or any(self.values[each.value])]

    def _paddle(self, node: ast.Call, function: Callable[..., object]) -> ast.expr:
        calls, owners, name = self.unit.calls[node], self.unit.owners[node], function.__name__
        nodes, keywords = self._given(node)
        if isinstance(node.func, ast.Attribute) and isinstance(self.values[node.func.value][0], Seen):
            nodes.insert(0, node.func.value)
        if name == "shape" and self.context.observer.plain_shapes:
            return self.shape([*nodes, *[each.value for each in keywords]][0])
        args, kwargs = list[Argument](), dict[object, Argument]()
        for each in nodes:
            args += self._spread(each.value).values() if isinstance(each, ast.Starred) else [self.argument(each)]
        for keyword in keywords:
            kwargs |= {keyword.arg: self.argument(keyword.value)} if keyword.arg else self._spread(keyword.value)
        if not args and not kwargs:
            raise Unportable(f"`{name}` has no counterpart")
        uniform([(len(call.args), *call.kwargs) for call in calls], owners, "the number of arguments")
        for key in calls[0].kwargs.keys() - kwargs.keys():  # From a `partial`.
            kwargs[key] = Argument([call.kwargs[key] for call in calls], owners)
        if name == "_unroll":
            self._take_as_in_paddle(calls)
        arguments = bound(function, args, {str(key): each for key, each in kwargs.items()})
        spelling = Spelling("Selection({x}, {mask})") if name == "masked_select" and node in self.returned else None
        return with_fallback(
            function, spelling, self.context.kernels.spelling, functools.partial(self.spelt, node), arguments
        )

    def _take_as_in_paddle(self, calls: Sequence[Call]) -> None:
        """A layer that is handed to a helper keeps Paddle's signature and layout."""
        for layer in {id(each): each for call in calls for each in call.args if isinstance(each, Layer)}.values():
            for visit in self.context.observer.visits[id(layer)]:
                self.layouts.wish([visit.args, visit.result], Wish.MUST_STAY)
                if unit := self._unit(visit):
                    unit.keeps_signature = True

    def _spread(self, node: ast.expr) -> dict[object, Argument]:
        values, owners = self.values[node], self.unit.owners[node]
        if not all(isinstance(each, list | tuple | dict) for each in values):
            raise Unportable("only lists and dicts can be spread over arguments")
        tables = [each if isinstance(each, dict) else dict(enumerate(each)) for each in values]  # type: ignore[arg-type]

        def item(key: object) -> Argument:
            column, varies = [each.get(key) for each in tables], self.varies(node)
            return Argument(
                column, owners, varies, (lambda: parsed(f"x[{key!r}]", x=self.expression(node))) if varies else None
            )

        return {key: item(key) for key in tables[0]}

    def _users(self, node: ast.Call) -> ast.expr:
        frames, values = [call.frame for call in self.unit.calls[node] if call.frame], self.values[node]
        units = list(dict.fromkeys(map(self.context.units.of, frames)))
        if not self.varies(node) and len({repr(each) for each in values}) == 1 and values[0] is not None:
            raise Unportable("it is a constant")
        if units[0].kind is None:
            function: ast.expr = ast.Name(units[0].name, ast.Load())
        else:
            owner = getattr(node.func, "value", None)
            is_self = all(frame.owner is self.values[owner][0] for frame in frames[:1]) if owner else False
            function = self.expression(owner) if owner and is_self else parsed("self")
            function = function if units[0].name == "__call__" else ast.Attribute(function, units[0].name, ast.Load())
        definitions = [each.tree for unit in units if (each := self.definition(unit))]
        code = self._with_arguments(function, node)
        if len(definitions) == 1 and len(given := [*code.args, *[each.value for each in code.keywords]]) < 2:
            match [each for each in definitions[0].body if not hasattr(each, "is_remark")]:
                case [] | [ast.Pass()]:
                    return ast.Constant(None)
                case [ast.Return(ast.Name(name))] if given and name == definitions[0].args.args[-1].arg:
                    return given[0]
        if any(each.arg == "rngs" for tree in definitions for each in tree.args.kwonlyargs):
            code.keywords.append(ast.keyword("rngs", parsed("rngs")))
        if len(definitions) < len(units) or any(map(_has_effect, definitions)):
            vars(code)["has_effect"] = True
        return self.context.needing(code, *units)

    def _with_arguments(self, function: ast.expr, node: ast.Call) -> ast.Call:
        """Without the arguments that the callee no longer reads."""
        nodes, keywords = self._given(node)
        calls = {self._unit(call): call for call in self.unit.calls[node]}
        options = [self._kept(unit, call, nodes, keywords) for unit, call in calls.items()]
        if any(each != options[0] for each in options):
            options = [None]
        if options[0] is None:
            for unit in filter(None, calls):
                unit.keeps_signature = True
        everything = [*[(None, each) for each in nodes], *[(each.arg or "", each.value) for each in keywords]]
        pairs = everything if options[0] is None else options[0]
        args = [self.expression(each) for name, each in pairs if name is None]
        named = [ast.keyword(local_name(name) or None, self.expression(x)) for name, x in pairs if name is not None]
        return ast.Call(function, args, named)

    def _unit(self, call: Call) -> Unit | None:
        is_translated = call.frame and (not isinstance(call.callee, Layer) or self.context.is_class(call.callee))
        return self.context.units.of(call.frame) if call.frame and is_translated else None

    def _kept(
        self, unit: Unit | None, call: Call, nodes: list[ast.expr], keywords: list[ast.keyword]
    ) -> list[tuple[str | None, ast.expr]] | None:
        """Each argument with its keyword, or None if the callee must take all that it did."""
        if any(isinstance(each, ast.Starred) for each in nodes) or not all(each.arg for each in keywords):
            return None
        if unit is None:
            named = [(each.arg if nodes or place else None, each.value) for place, each in enumerate(keywords)]
            return [
                *[(None, each) for each in nodes],
                *[x for x in named if any(y is not None for y in self.values[x[1]])],
            ]
        assert call.frame
        if not (definition := self.definition(unit)) or definition.tree.args.vararg or definition.tree.args.kwarg:
            return None
        own, kept = unit.source.tree.args, definition.tree.args
        names = [each.arg for each in own.posonlyargs + own.args][call.frame.is_bound :]
        given = dict(zip(names, nodes)) | {str(each.arg): each.value for each in keywords}
        by_name = {local_name(name): (name, each) for name, each in given.items()}
        pairs: list[tuple[str | None, ast.expr]] = []
        for place, parameter in enumerate([*kept.args[bool(unit.kind) :], *kept.kwonlyargs]):
            if parameter.arg in by_name:
                name, value = by_name[parameter.arg]
                is_in_place = len(pairs) == place and all(key is None for key, _ in pairs)
                pairs.append((None if is_in_place and (value in nodes or not place) and name in names else name, value))
        return pairs

    def _python(self, node: ast.Call, callee: object) -> ast.expr:
        values, (nodes, keywords) = self.values[node], self._given(node)
        if callee in (getattr, hasattr) and isinstance(self.values[nodes[0]][0], Layer):
            return self._by_name(node, nodes[0], nodes[1], is_test=callee is hasattr)
        if isinstance(callee, type) and home_of(callee) != "builtins" and isinstance(values[0], tuple | dict):
            return self._record(callee, values[0], nodes, keywords)
        match node.func, getattr(callee, "__self__", None):
            case ast.Attribute(owner, "items" | "keys" | "values" as view), Layer() as table:
                if not self.context.is_class(table):
                    return self.view(owner, view)
            case ast.Attribute(owner, "children"), nn.Sequential() | nn.LayerList():
                return self.iterable(owner)
            case ast.Attribute(owner, "named_children"), nn.Sequential() | nn.LayerList():
                names = self.argument(owner).always(lambda layers: list(vars(layers)["_sub_layers"]))
                return parsed(f"zip({names}, x, strict=True)", x=self.iterable(owner))
        if callee in (tuple, list) and len(nodes) == 1 and (present := self._present(nodes[0])) is not None:
            return (ast.Tuple if callee is tuple else ast.List)(present, ast.Load())
        if callee in self.context.observer.opaque if isinstance(callee, Hashable) else False:
            raise Unportable(f"`{ast.unparse(node.func)}` has no counterpart: {self.context.observer.opaque[callee]}")
        function = self.expression(node.func)
        if callee is sum and has_tensors(values):
            self.layouts.unite([values, self.values[getattr(nodes[0], "elt", nodes[0])]])
        is_mover = callee is sum or is_inner(callee) or isinstance(getattr(callee, "__self__", None), list | dict)

        def argument(each: ast.expr) -> ast.expr:
            if is_mover or (callee is len and isinstance(self.values[each][0], Seen)):
                return self.expression(each)
            if callee in _CONTAINER_FUNCTIONS:
                return self.iterable(each)
            return self.layouts.taken(self.expression(each), self.values[each], False)

        code = ast.Call(function, [*map(argument, nodes)], [ast.keyword(x.arg, argument(x.value)) for x in keywords])
        if callee is next or (is_mover and callee is not sum):
            vars(code)["has_effect"] = True
        return code

    def _present(self, node: ast.expr) -> list[ast.expr] | None:
        """The items of `v for v in [...] if v is not None`, where it is known which those are."""
        match node:
            case ast.GeneratorExp(ast.Name(name), [ast.comprehension(_, ast.List(items) | ast.Tuple(items), [test])]):
                absences = [{value is None for value in self.values[each]} for each in items]
                if ast.unparse(test) == f"{name} is not None" and all(len(each) == 1 for each in absences):
                    return [self.expression(each) for each, absent in zip(items, absences) if absent == {False}]
        return None

    def _by_name(self, node: ast.Call, owner: ast.expr, name: ast.expr, is_test: bool) -> ast.expr:
        """`getattr` or `hasattr` of a layer. An attribute that only some instances had is None in the rest."""
        values, names = self.values[node], [str(each) for each in self.values[name]]
        if len(set(names)) == 1:
            return parsed(
                "x is not None" if is_test else "x", x=self.member(owner, names[0], [None] if is_test else values)
            )
        layers = [each for each in self.values[owner] if isinstance(each, Layer)]
        members = [Member(self.context.units.kind_of(layer), each) for layer, each in zip(layers, names)]
        text = "getattr(x, name, None) is not None" if is_test else "getattr(x, name)" + "[...]" * has_tensors(values)
        return self.context.needing(parsed(text, x=self.expression(owner), name=self.expression(name)), *members)

    def _record(self, kind: type, value: object, nodes: list[ast.expr], keywords: list[ast.keyword]) -> ast.expr:
        """A named tuple as a tuple, and a dict with fields as a dict."""
        fields = list(getattr(kind, "_fields", getattr(kind, "__dataclass_fields__", ())))
        given: dict[str, ast.expr] = dict(zip(fields, nodes)) | {str(each.arg): each.value for each in keywords}
        for name, default in defaults_of(kind).items() if fields else ():
            given |= {name: ast.Constant(None)} if default is None and name not in given else {}
        wanted = list(value) if isinstance(value, dict) else fields
        if not given.keys() >= set(wanted) or (nodes and not fields):
            raise Unportable(f"a {kind.__name__} has no counterpart")
        items = [self.expression(given[name]) for name in wanted]
        return (
            ast.Dict([ast.Constant(x) for x in wanted], items)
            if isinstance(value, dict)
            else ast.Tuple(items, ast.Load())
        )


def _has_effect(tree: ast.FunctionDef) -> bool:
    stores = (ast.Subscript, ast.Attribute)
    return any(
        hasattr(node, "has_effect")
        or isinstance(node, ast.Raise)
        or (isinstance(node, stores) and type(node.ctx) is ast.Store)
        for node in ast.walk(tree)
    )
