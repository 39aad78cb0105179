"""The kernels as standalone Python, which needs only JAX and NumPy."""

from __future__ import annotations

import ast
import builtins
import copy
import functools
import importlib
import inspect
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from paddlejax._core.errors import Unimplemented
from paddlejax.ops.registry import OPS

_LIBRARIES = sys.stdlib_module_names | {"jax", "numpy"}
_SCOPES = (ast.FunctionDef, ast.Lambda, ast.ClassDef, ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)


class Module:
    """Gathers definitions from many modules into one namespace, each after those that it uses."""

    def __init__(self, reserved: Iterable[str]) -> None:
        self.imports: list[str] = []
        self.definitions: list[str] = []
        self.names: dict[tuple[str, str], str] = {}
        self.taken = {*reserved, *vars(builtins)}

    def kernel(self, op: str) -> str:
        """Add an op's kernel, and return a name by which to call it."""
        function = OPS[op].function
        expression = self.expression_for(function)
        if expression.isidentifier():
            return expression
        self._claim((__name__, op), op, function.__module__)
        self.definitions.append(f"{self.names[__name__, op]} = {expression}")
        return self.names[__name__, op]

    def expression_for(self, function: Callable[..., Any]) -> str:
        """The function's name; for a row of a table, the call of the factory that made it."""
        name, _, inner = function.__qualname__.partition(".<locals>.")
        name = self.include(function.__module__, name)
        if not inner:
            return name
        arguments = inspect.getclosurevars(function).nonlocals
        return f"{name}({', '.join(f'{key}={value!r}' for key, value in arguments.items())})"

    def include(self, module: str, name: str) -> str:
        """Add what `name` means in `module`, and return what it is called here."""
        statements = _globals_of(module).get(name)
        if not statements:
            return name  # A builtin.
        if isinstance(statements[0], (ast.Import, ast.ImportFrom)):
            return self._import(statements[0], name, module)
        if (module, name) not in self.names:
            self._claim((module, name), name, module)
            for statement in map(_stripped, statements):
                for use in list(_global_uses(statement, frozenset())):
                    use.id = self.include(module, use.id)
                if isinstance(statement, (ast.FunctionDef, ast.ClassDef)) and statement.name == name:
                    statement.name = self.names[module, name]
                self.definitions.append(ast.unparse(statement))
        return self.names[module, name]

    def _import(self, statement: ast.Import | ast.ImportFrom, name: str, user: str) -> str:
        origin, member = getattr(statement, "module", None) or "", statement.names[0].name
        package = (origin or member).partition(".")[0]
        if package == "paddlejax" and origin and member in _globals_of(origin):
            return self.include(origin, member)
        if package not in _LIBRARIES:
            raise Unimplemented(f"{user} uses `{ast.unparse(statement)}`, so its kernels cannot stand alone")
        if (origin, member) not in self.names:
            if origin or statement.names[0].asname or name == member:
                self._claim((origin, member), name, user)
                alias = self.names[origin, member]
                statement = copy.copy(statement)
                statement.names = [ast.alias(member, None if alias == member else alias)]
            else:  # `import a.b` binds `a`.
                self.names[origin, member] = name
            self.imports.append(ast.unparse(statement))
        return self.names[origin, member]

    def _claim(self, key: tuple[str, str], name: str, module: str) -> None:
        while name in self.taken:
            name = f"{name}_{module.rpartition('.')[2]}"
        self.taken.add(name)
        self.names[key] = name


@functools.cache
def _globals_of(module: str) -> dict[str, list[ast.stmt]]:
    """For each global, the statement that binds it, and then those that complete it, as `@name.defjvp` does."""
    table: dict[str, list[ast.stmt]] = {}
    for statement in ast.parse(inspect.getsource(importlib.import_module(module))).body:
        if isinstance(statement, (ast.Import, ast.ImportFrom)):
            for alias in statement.names:
                single = copy.copy(statement)
                single.names = [alias]
                table[alias.asname or alias.name.partition(".")[0]] = [single]
        elif isinstance(statement, ast.Assign) and isinstance(statement.targets[0], ast.Tuple):
            for position, target in enumerate(map(ast.unparse, statement.targets[0].elts)):
                table[target] = ast.parse(f"{target} = list({ast.unparse(statement.value)})[{position}]").body
        elif isinstance(statement, ast.AugAssign):
            table[ast.unparse(statement.target)].append(statement)
        elif not isinstance(statement, ast.For):  # Those only register rows.
            table |= {name: [statement] for name in _bound([statement])}
            hooks = [statement.value] if isinstance(statement, ast.Expr) else getattr(statement, "decorator_list", [])
            for owner, dot, _ in (ast.unparse(hook).partition(".def") for hook in hooks):
                if dot and owner in table:
                    table[owner].append(statement)
    return table


def _stripped(statement: ast.stmt) -> ast.stmt:
    """A copy without `@kernel` and without annotations, which would bring in the table's machinery."""
    statement = copy.deepcopy(statement)
    for node in ast.walk(statement):
        if isinstance(node, ast.FunctionDef):
            node.decorator_list = [d for d in node.decorator_list if ast.unparse(d).partition("(")[0] != "kernel"]
            node.returns = None
        elif isinstance(node, ast.arg):
            node.annotation = None
        elif isinstance(node, ast.AnnAssign):  # A field of a class needs one.
            node.annotation = ast.Name("object", ast.Load())
    return statement


def _bound(nodes: Iterable[ast.AST]) -> Iterator[str]:
    """The names that `nodes` bind in their own scope."""
    for node in nodes:
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            yield node.id
        elif isinstance(node, ast.arg):
            yield node.arg
        elif isinstance(node, (ast.FunctionDef, ast.ClassDef, ast.ExceptHandler)) and node.name:
            yield node.name
        if not isinstance(node, _SCOPES):
            yield from _bound(ast.iter_child_nodes(node))


def _global_uses(node: ast.AST, local: frozenset[str]) -> Iterator[ast.Name]:
    """The names under `node` that no function or comprehension around them binds."""
    if isinstance(node, ast.Name) and node.id not in local:
        yield node
    inner = local.union(_bound(ast.iter_child_nodes(node))) if isinstance(node, _SCOPES) else local
    for child in ast.iter_child_nodes(node):  # Defaults and decorators belong to the scope outside.
        is_outside = isinstance(child, ast.arguments) or child in getattr(node, "decorator_list", ())
        yield from _global_uses(child, local if is_outside else inner)
