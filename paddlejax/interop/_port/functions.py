"""Translates one function's statements. Branches that this model never takes are left out."""

from __future__ import annotations

import ast
import contextlib
import functools
import re
import textwrap
from collections.abc import Callable, Sequence

from paddlejax._builder.rewriting import syntax
from paddlejax.interop._port import tidying
from paddlejax.interop._port.calls import Calls
from paddlejax.interop._port.context import Context, Definition, Member, local_name
from paddlejax.interop._port.sources import Augmented
from paddlejax.interop._port.trees import (
    BESIDE,
    Unportable,
    Varies,
    literal,
    parsed,
    remark,
    statement,
    substituted,
    unportable,
)
from paddlejax.interop._port.units import Unit
from paddlejax.interop._port.values import Seen, defaults_of, has_tensors, home_of, tensors_in
from paddlejax.nn.layer.layers import Layer

_REPORTS = ("logging", "warnings")


def definition(context: Context, unit: Unit) -> Definition | None:
    """The function in the port; None while it is still being translated."""
    if unit not in context.definitions:
        context.definitions[unit] = None
        context.definitions[unit] = _Function(context, unit).whole()
    return context.definitions[unit]


class _Function(Calls):
    def __init__(self, context: Context, unit: Unit) -> None:
        super().__init__(context, unit)
        self.source, self.returned = unit.source, set()
        self._is_root = unit.name == "__call__" and unit.frames[0].owner is context.observer.root
        self._stops_gradients = unit.frames[0].stops_gradients
        self._line = self.source.tree.lineno  # Comments up to here have been dealt with.

    def definition(self, unit: Unit) -> Definition | None:
        return definition(self.context, unit)

    def whole(self) -> Definition:
        try:
            if self.unit.fault:
                raise self.unit.fault
            body = tidying.tidied([*self._inputs(), *self._block(self.source.tree.body)])
            tree = self._signed(body, self.unit.keeps_signature)
            for need in self.context.needs(tree):
                if isinstance(need, Unportable):
                    raise need
        except Exception as cause:
            error = unportable(cause, self.source.tree)
            if isinstance(error, Varies):
                self.context.units.split(self.unit, error.groups)
            return Definition(self._signed(self._hole(error), True), error)
        return Definition(tree)

    def _inputs(self) -> list[ast.stmt]:
        """The model takes Paddle's layout."""
        changes: list[ast.stmt] = []
        for name in self.unit.frames[0].arguments if self._is_root else ():
            values = [frame.arguments[name] for frame in self.unit.frames]
            code = self.layouts.given(ast.Name(local_name(name), ast.Load()), values, False)
            changes.append(ast.Assign([ast.Name(local_name(name), ast.Store())], code))
        return changes

    def _signed(self, body: list[ast.stmt], keeps_all: bool) -> ast.FunctionDef:
        own, frame, read = self.source.tree.args, self.unit.frames[0], syntax.needed(body)
        names = [each.arg for each in own.posonlyargs + own.args]
        if self.unit.kind and names[0] != "self":
            body = [substituted(each, {local_name(names[0]): parsed("self")}) for each in body]
        if "rngs" in read and self.unit.kind:
            rngs = self.context.needing(parsed("self.rngs"), Member(self.unit.kind, "rngs"))
            body = [substituted(each, {"rngs": rngs}) for each in body]
        is_entry = self.unit.name == "__call__"

        def is_kept(name: str) -> bool:
            is_input = is_entry and (name in names[1:2] or self._is_root) and has_tensors(frame.arguments[name])
            return keeps_all or is_input or local_name(name) in read

        function = self.source.function
        defaults = defaults_of(function)
        parts = ["self"] * bool(self.unit.kind)
        for name in [
            *names[frame.is_bound if self.unit.kind or keeps_all else 0 :],
            "*",
            *[each.arg for each in own.kwonlyargs],
        ]:
            if name == "*":
                parts.append(f"*{own.vararg.arg}" if own.vararg and is_kept(own.vararg.arg) else "*")
            elif is_kept(name):
                # What the function did with a default that it never got has been left out.
                is_used = name in defaults and any(
                    x.arguments[name] is defaults[name]
                    or (defaults[name] is not None and not has_tensors(x.arguments[name]))
                    for x in self.unit.frames
                )
                has_default = name in defaults and (is_used or "=" in "".join(parts))
                parts.append(local_name(name) + (f"={_default(defaults[name])}" if has_default else ""))
        parts += ["rngs"] * ("rngs" in read and not self.unit.kind)
        parts = parts[:-1] if parts[-1] == "*" else parts
        parts += [f"**{own.kwarg.arg}"] if own.kwarg and is_kept(own.kwarg.arg) else []
        tree = statement(f"def {self.unit.name}({', '.join(parts)}): pass")
        assert isinstance(tree, ast.FunctionDef)
        if (summary := summary_of(function.__doc__)) and body and not home_of(function).startswith("paddlejax."):
            body.insert(0, remark(summary))
        tree.body = body or tree.body
        return tree

    def _hole(self, error: Unportable) -> list[ast.stmt]:
        frame, tree = self.unit.frames[0], self.source.tree
        things = {f"`{name}`": each for name, each in frame.arguments.items()} | {"the result": frame.result}
        last = [name for name, each in things.items() if self.layouts.is_last(each)]
        lines = textwrap.dedent("".join(self.source.lines[tree.lineno - 1 : tree.end_lineno])).splitlines()
        lines = [f"Channels come last in {' and '.join(last)}."] * bool(last) + ["In Paddle:", *lines]
        raising = statement(f"raise NotImplementedError({f'{self.source.file}:{error.line}: {error}'!r})")
        for node in list(self.unit.values):
            if isinstance(node, ast.Attribute) and self.unit.kind and ast.unparse(node.value) == "self":
                with contextlib.suppress(Exception):
                    member = self.member(node.value, node.attr, self.values[node])
                    self.context.needing(
                        vars(raising)["exc"], *self.context.needs(raising), *self.context.needs(member)
                    )
        return [*[remark(f"# {line}".rstrip()) for line in lines], raising]

    def _block(self, nodes: Sequence[ast.stmt]) -> list[ast.stmt]:
        block: list[ast.stmt] = []
        for place, node in enumerate(nodes):
            if any(isinstance(each, ast.expr) for each in ast.walk(node)) and not self._is_reached(node):
                return [*block, statement(f"unreached({self.where(node)!r})")]
            comments, outer, self.before = self._comments(node), self.before, []
            try:
                new = self._statement(node, nodes[place + 1 :])
                block += [*comments, *self.before, *new] if new else []
            except Exception as cause:
                raise unportable(cause, node) from None
            finally:
                self.before = outer
            self._line = max(self._line, getattr(node, "end_lineno", 0) or 0)
            if syntax.always_jumps(new):
                break
        return block

    def _is_reached(self, node: ast.AST) -> bool:
        return isinstance(node, ast.FunctionDef) or any(self.values.get(each) for each in ast.walk(node))

    def _comments(self, node: ast.stmt) -> list[ast.stmt]:
        """Those right above the statement, and those beside it."""
        first = line = getattr(node, "lineno", 0)
        if first <= self._line or home_of(self.source.function).startswith("paddlejax."):
            return []
        while first - 1 > self._line and self.source.lines[first - 2].lstrip().startswith("#"):
            first -= 1
        last = line if hasattr(node, "body") else node.end_lineno or line
        texts = [self.source.comments.get(number, "") for number in range(first, last + 1)]
        texts = [re.sub(r"^#(?=[^\s#])", "# ", each) for each in texts]
        texts = [f"{BESIDE}{each}" if each and number >= line else each for number, each in enumerate(texts, first)]
        return [remark(each) for each in texts if each and not re.search(r"# *(noqa|type:|fmt:|ruff:|pylint:)", each)]

    def _deferred(self, translate: Callable[[], ast.expr]) -> ast.expr:
        """Code with no translation does no harm if it turns out to be dead."""
        try:
            return translate()
        except Unportable as error:
            return self.context.needing(ast.Name("_", ast.Load()), error)

    def _statement(self, node: ast.stmt, rest: Sequence[ast.stmt]) -> list[ast.stmt]:
        match node:
            case ast.Assign([ast.Subscript(base) as target], value) if isinstance(self.values[base][0], Seen):
                return self._written(target, value)
            case ast.Assign([ast.Attribute(owner, name)], value) if not isinstance(self.values[owner][0], dict):
                return self._attribute(owner, name, value)
            case ast.Assign(targets, value):
                is_unpacked = isinstance(targets[0], ast.Tuple | ast.List)
                code = self._deferred(functools.partial(self.iterable if is_unpacked else self.expression, value))
                if isinstance(targets[0], ast.Name) and self._is_changed_shape(targets[0].id, value):
                    code = parsed("list(x)", x=code)
                new = ast.Assign([self.target(each) for each in targets if not self._clears_nothing(each, value)], code)
                if not new.targets:
                    return []
                vars(new)["is_augmented"] = isinstance(value, Augmented) and not isinstance(self.values[value][0], Seen)
                return [new]
            case ast.Expr(ast.Call() as call):
                return self._effect(call)
            case ast.Return(value):
                return [ast.Return(value and self._result(value))]
            case ast.If():
                return self._branch(node, rest)
            case ast.For(target, items, body, []):
                if not self._is_reached(ast.Module(body, [])) and not self.varies(items):
                    return []
                code = self._deferred(functools.partial(self.iterable, items))
                return [ast.For(self.target(target), code, self._block(body), [])]
            case ast.While(test, body, []):
                with self.conditionally():
                    code = self.condition(test)
                return [ast.While(code, self._block(body), [])]
            case ast.With():
                return self._scoped(node)
            case ast.Try() if not any(self.varies(each) for each in ast.walk(node) if isinstance(each, ast.expr)):
                self.locals -= syntax.bound([node])  # So they become their values.
                return []
            case ast.Try(body, handlers, orelse, final) if not any(map(self._is_reached, handlers)):
                return self._block([*body, *orelse, *final])
            case ast.FunctionDef(name, arguments, body, []):
                inner = statement(f"def {local_name(name)}(): pass")
                vars(inner).update(args=self._each_part(arguments), body=self._block(body))
                return [inner] if self._is_reached(ast.Module(body, [])) else []
            case ast.Break() | ast.Continue():
                return [type(node)()]
            case ast.Expr() | ast.Pass() | ast.Assert() | ast.Delete() | ast.Import() | ast.ImportFrom():
                return []
        raise Unportable(f"this `{type(node).__name__.lower()}` has no counterpart")

    def _clears_nothing(self, target: ast.expr, value: ast.expr) -> bool:
        """Whether it puts None into a list that has nothing else."""
        lists = self.values[target.value] if isinstance(target, ast.Subscript) else [None]
        return all(isinstance(each, list) and all(x is None for x in (*each, *self.values[value])) for each in lists)

    def _is_changed_shape(self, name: str, value: ast.expr) -> bool:
        """Whether it is a shape that is then changed in place, which a tuple would not allow."""
        if type(self.values[value][0]) is not list or not isinstance(value, ast.Attribute | ast.Subscript | ast.Call):
            return False
        return (
            self.varies(value)
            and not has_tensors(self.values[value])
            and any(
                getattr(getattr(node, "value", None), "id", "") == name
                and (isinstance(node, ast.Attribute) or isinstance(getattr(node, "ctx", None), ast.Store))
                for node in self.source.nodes
            )
        )

    def _result(self, value: ast.expr) -> ast.expr:
        if self._is_root:
            self.returned |= {value, *getattr(value, "elts", ())}
        code = self.expression(value)
        code = self.layouts.taken(code, self.values[value], False) if self._is_root else code
        return parsed("lax.stop_gradient(x)", x=code) if self._stops_gradients else code

    def _effect(self, node: ast.Call) -> list[ast.stmt]:
        callee = self.unit.calls[node][0].callee
        if callee is print or home_of(callee).startswith(_REPORTS) or "logger" in ast.unparse(node.func).lower():
            return []
        if getattr(callee, "__name__", "") in ("set_value", "copy_") and isinstance(node.func, ast.Attribute):
            value = self.layouts.taken(self.expression(node.args[0]), self.values[node.args[0]], False)
            return self._assigned(node.func.value, parsed("lax.stop_gradient(x)", x=value))
        code = self.expression(node)
        if getattr(callee, "__name__", "").endswith("_") and has_tensors(self.values[node]):
            owner = node.func.value if isinstance(node.func, ast.Attribute) else None
            tensor = owner if owner and has_tensors(self.values[owner]) else node.args[0]
            self.layouts.unite([self.values[tensor], self.values[node]])
            return self._assigned(tensor, code)
        return [] if isinstance(code, ast.Constant) else [ast.Expr(code)]

    def _assigned(self, tensor: ast.expr, code: ast.expr) -> list[ast.stmt]:
        """Arrays cannot change, so the place that held the tensor gets another."""
        target = self.expression(tensor)
        is_item = isinstance(tensor, ast.Subscript) and isinstance(self.values[tensor.value][0], list | dict)
        if not (isinstance(tensor, ast.Name | ast.Attribute) or is_item):
            raise Unportable("it writes into a view")
        vars(target)["ctx"] = ast.Store()
        return [ast.Assign([target], code)]

    def _written(self, target: ast.Subscript, value: ast.expr) -> list[ast.stmt]:
        tensors, values = self.values[target.value], self.values[value]
        rank, masks = next(tensors_in(tensors)).ndim, self.values[target.slice]
        mask = masks[0] if masks and isinstance(masks[0], Seen) and masks[0].dtype == bool else None
        if mask and not any(each.ndim for each in tensors_in(values)):
            last = part_is_last = mask.ndim == rank and self.layouts.is_last(tensors)
            index = self.layouts.taken(self.expression(target.slice), masks, last)
            text = f"jnp.where(index{'[..., None]' * (rank - mask.ndim)}, value, x)"
        else:
            (index, last, part_is_last), text = self.index(target), "x.at[index].set(value)"
        rank -= sum(self.kind_of_index(each) == "0" for each in getattr(target.slice, "elts", ()))
        if part_is_last and any(0 < each.ndim < rank for each in tensors_in(values)):
            raise Unportable("it writes a tensor of lower rank into an image")
        parts = {"x": self.layouts.taken(self.expression(target.value), tensors, last), "index": index}
        parts["value"] = self.layouts.taken(self.expression(value), values, part_is_last)
        return self._assigned(target.value, self.layouts.given(parsed(text, **parts), tensors, last))

    def _attribute(self, owner: ast.expr, name: str, value: ast.expr) -> list[ast.stmt]:
        owners, values = self.values[owner], self.values[value]
        if isinstance(owners[0], Seen) and name == "stop_gradient":
            is_cut = all(values) and any(each.needs_gradient for each in tensors_in(owners))
            return self._assigned(owner, parsed("lax.stop_gradient(x)", x=self.expression(owner))) if is_cut else []
        if not isinstance(owners[0], Layer):
            raise Unportable(f"it sets `{name}` of a {type(owners[0]).__name__}")
        reads = [(read, new) for x, new in zip(owners, values) for read in self.context.observer.reads[id(x), name]]
        if not self.varies(value) and all(read is new or repr(read) == repr(new) for read, new in reads):
            return []
        if has_tensors(values) and getattr(owners[0], name, None) is not None:
            code = self.layouts.taken(self.expression(value), values, False)
            target = self.member(owner, name, values)
        elif not reads:
            return []
        elif self.varies(value) and not has_tensors(values):
            code, target = self.expression(value), self.member(owner, name, values)
        else:
            raise Unportable(f"it keeps `{name}` from one call to the next")
        vars(target)["ctx"] = ast.Store()
        return [ast.Assign([target], code)]

    def _branch(self, node: ast.If, rest: Sequence[ast.stmt]) -> list[ast.stmt]:
        truths, arms = set(self.unit.truths[node]), {True: node.body, False: node.orelse}
        if len(truths) == 1:
            other = arms[not (truth := next(iter(truths)))]
            is_check = bool(other) and isinstance(other[-1], ast.Raise)
            if is_check or not self.context.units.truth_varies(self.unit, node.test):
                return self._block(arms[truth])
        if isinstance(test := self._deferred(lambda: self.condition(node.test)), ast.Constant):
            return self._block(arms[bool(test.value)])
        new = ast.If(test, self._block(node.body), self._block(node.orelse))
        if [*map(ast.dump, new.body)] == [*map(ast.dump, new.orelse)]:
            return new.body
        if tensors := [each for each in self.values[node.test] if isinstance(each, Seen)]:
            new.test = parsed("x.reshape(())", x=test) if tensors[0].ndim else test
            vars(new)["is_on_data"] = True
        return [new]

    def _sets_precision(self, scope: ast.expr) -> bool:
        return any(home_of(call.callee).startswith("paddlejax.amp") for call in self.unit.calls[scope])

    def _scoped(self, node: ast.With) -> list[ast.stmt]:
        scopes = [each.context_expr for each in node.items if not self._sets_precision(each.context_expr)]
        names = {type(self.values[each][0]).__name__ for each in scopes}
        if not names <= {"no_grad", "nullcontext"}:
            raise Unportable("this `with` has no counterpart")
        outer, self._stops_gradients = self._stops_gradients, self._stops_gradients or "no_grad" in names
        body, self._stops_gradients = self._block(node.body), outer
        if "no_grad" in names and not syntax.always_jumps(body):
            assigned = [each for each in syntax.own_nodes(node.body) if isinstance(each, ast.Assign)]
            for name in sorted(syntax.bound(each for each in assigned if has_tensors(self.values[each.value]))):
                body.append(statement(f"{local_name(name)} = lax.stop_gradient({local_name(name)})"))
        return body


def _default(value: object) -> str:
    try:
        return literal(tuple(value) if isinstance(value, list) else value)
    except Unportable:
        return "None"


def summary_of(docstring: str | None) -> str | None:
    """A docstring's first sentence as source, if it is short."""
    text = " ".join((docstring or "").strip().partition("\n\n")[0].split()).partition(". ")[0]
    is_prose = 0 < len(text) < 100 and text.isprintable() and not {'"', "\\", ":"} & set(text)
    return f'"""{text.rstrip(".")}."""' if is_prose else None
