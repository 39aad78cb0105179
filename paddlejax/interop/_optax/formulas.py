"""A scheduler that is the user's own Python, as one formula that JAX can trace."""

from __future__ import annotations

import ast
import copy
import inspect
import math
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from paddlejax.optimizer import lr

_FUNCTIONS = {name: name for name in ("cos", "sin", "exp", "log", "sqrt", "floor", "ceil", "abs")}
_FUNCTIONS |= {"max": "maximum", "min": "minimum", "pow": "power", "int": "trunc"}
_CHECKED_STEPS = 1000


class NoFormula(Exception):
    """The code does more than arithmetic on the step."""


def formula_of(scheduler: lr.LRScheduler) -> str:
    """The rate as source that reads `step`. It is checked against the scheduler's own steps."""
    if type(scheduler).step is not lr.LRScheduler.step or type(scheduler).__call__ is not lr.LRScheduler.__call__:
        raise NoFormula
    text = ast.unparse(_Inliner(scheduler).called(scheduler.get_lr, []))
    twin, rates = copy.copy(scheduler), []
    steps = np.unique([*range(_CHECKED_STEPS), *np.geomspace(_CHECKED_STEPS, 1e6, 100).astype(int)])
    try:
        for step in steps.tolist():
            twin.last_epoch = step
            rates.append(float(twin.get_lr()))
    except (ArithmeticError, ValueError, TypeError):  # It is not meant to be stepped so far.
        steps = steps[: len(rates)]
    with np.errstate(all="ignore"):
        if not rates or not np.allclose(eval(text, {"jnp": np, "step": steps.astype(float)}), rates, atol=0):
            raise NoFormula
    return text


class _Inliner:
    """Replaces each variable by its expression, each branch by `where`, and all that is fixed by its value."""

    def __init__(self, scheduler: lr.LRScheduler) -> None:
        self._scheduler, self._functions = scheduler, list[Callable[..., object]]()

    def called(self, function: Callable[..., object], arguments: Sequence[ast.expr]) -> ast.expr:
        try:
            tree = ast.parse("".join(inspect.findsource(function.__code__)[0]))
            outer = inspect.getclosurevars(function)
        except (OSError, SyntaxError):
            raise NoFormula from None
        code = function.__code__
        found = [x for x in ast.walk(tree) if isinstance(x, ast.Lambda | ast.FunctionDef)]
        found = [x for x in found if (x.lineno, len(x.args.args)) == (code.co_firstlineno, code.co_argcount)]
        if len(found) != 1 or function in self._functions:
            raise NoFormula
        given = [*([function.__self__] if inspect.ismethod(function) else []), *arguments]
        scope = {**outer.builtins, **outer.globals, **outer.nonlocals}
        scope |= dict(zip([each.arg for each in found[0].args.args], given))
        self._functions.append(function)
        result = self._block(body if isinstance(body := found[0].body, list) else [ast.Return(body)], scope)
        self._functions.pop()
        return result

    def _block(self, body: Sequence[ast.stmt], scope: Mapping[str, object]) -> ast.expr:
        match body:
            case [ast.Return(ast.expr() as value), *_]:
                return self._code(value, scope)
            case [ast.Assign([ast.Name(name)], value), *rest]:
                return self._block(rest, {**scope, name: self._value(value, scope)})
            case [ast.AugAssign(ast.Name(name), op, value), *rest]:
                return self._block(rest, {**scope, name: self._value(ast.BinOp(ast.Name(name), op, value), scope)})
            case [ast.If(test, yes, no), *rest]:
                if not isinstance(truth := self._value(test, scope), ast.expr):
                    return self._block([*(yes if truth else no), *rest], scope)
                return _jnp("where", truth, self._block([*yes, *rest], scope), self._block([*no, *rest], scope))
            case [ast.Expr(ast.Constant()) | ast.Assert(), *rest]:
                return self._block(rest, scope)
        raise NoFormula

    def _code(self, node: ast.expr, scope: Mapping[str, object]) -> ast.expr:
        value = self._value(node, scope)
        if isinstance(value, ast.expr):
            return value
        if not isinstance(value, int | float | np.number) or not math.isfinite(value):
            raise NoFormula
        number = value.item() if isinstance(value, np.number) else value
        return ast.parse("jnp.pi" if number == math.pi else repr(number), mode="eval").body

    def _value(self, node: ast.expr, scope: Mapping[str, object]) -> object:
        """An expression if it depends on the step, and otherwise what it is."""
        match node:
            case ast.Constant(value):
                return value
            case ast.Name(name) if name in scope:
                return scope[name]
            case ast.Attribute(owner, name) if not isinstance(found := self._value(owner, scope), ast.expr):
                if found is self._scheduler and name == "last_lr":
                    raise NoFormula
                return ast.Name("step") if found is self._scheduler and name == "last_epoch" else getattr(found, name)
            case ast.IfExp(test, yes, no):
                return self._block([ast.If(test, [ast.Return(yes)], [ast.Return(no)])], scope)
            case ast.Call(function, arguments, []):
                return self._call(self._value(function, scope), arguments, scope)
            case ast.BinOp(left, _, right) | ast.Compare(left, [_], [right]) | ast.BoolOp(_, [left, right]):
                return self._operator(node, left, right, scope)
            case ast.UnaryOp(ast.USub(), operand):
                return self._value(ast.BinOp(ast.Constant(-1), ast.Mult(), operand), scope)
        raise NoFormula

    def _operator(self, node: ast.expr, left: ast.expr, right: ast.expr, scope: Mapping[str, object]) -> object:
        values = {"x": self._value(left, scope), "y": self._value(right, scope)}
        is_fixed = not any(isinstance(each, ast.expr) for each in values.values())
        x, y = (ast.Name(name) if is_fixed else self._code(ast.Name(name), values) for name in values)
        new: ast.expr = ast.Compare(x, node.ops, [y]) if isinstance(node, ast.Compare) else copy.copy(node)
        vars(new).update({"values": [x, y]} if isinstance(node, ast.BoolOp) else {"left": x, "right": y})
        if is_fixed:
            return eval(ast.unparse(new), values)
        return _jnp(f"logical_{type(node.op).__name__.lower()}", x, y) if isinstance(node, ast.BoolOp) else new

    def _call(self, function: object, arguments: Sequence[ast.expr], scope: Mapping[str, object]) -> object:
        values, name = [self._value(each, scope) for each in arguments], getattr(function, "__name__", "")
        if inspect.isfunction(function) or inspect.ismethod(function):
            return self.called(function, values)  # type: ignore[arg-type]
        if not callable(function) or name not in (*_FUNCTIONS, "float"):
            raise NoFormula
        if not any(isinstance(each, ast.expr) for each in values):
            return function(*values)
        if name != "float" and len(values) != getattr(getattr(np, _FUNCTIONS[name]), "nin", 1):
            raise NoFormula
        return values[0] if name == "float" else _jnp(_FUNCTIONS[name], *[self._code(x, scope) for x in arguments])


def _jnp(name: str, *arguments: ast.expr) -> ast.expr:
    return ast.Call(ast.Name(f"jnp.{name}"), list(arguments), [])
