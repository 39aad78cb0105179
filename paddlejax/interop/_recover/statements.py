"""The body of a `forward`: steps that are used once go inline, and a variable's name is reused once it is dead."""

from __future__ import annotations

import ast
import itertools
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from paddlejax._core.graph import Value
from paddlejax.interop._recover.steps import Step, Target, own_steps

_WIDEST, _MOST_LAYERS = 84, 3  # In one expression.
_SCRATCH = ("x", "y", "z", "u", "w")


@dataclass(eq=False)
class _Statement:
    step: Step
    code: str  # With `t0`, `t1` and so on for the values, by their numbers in the whole method.
    reads: list[Value]
    role: str


def _replaced(code: str, table: Mapping[str, str]) -> str:
    """The code with expressions for its placeholders, in parentheses where those are needed."""

    class Replacer(ast.NodeTransformer):
        def visit_Name(self, node: ast.Name) -> ast.expr:
            return ast.parse(table[node.id], mode="eval").body if node.id in table else node

    return ast.unparse(Replacer().visit(ast.parse(code, mode="eval")))


def _bare(code: str) -> str:
    return code[1:-1] if isinstance(ast.parse(code, mode="eval").body, ast.Tuple) and code != "()" else code


class Method:
    """Writes one `forward`. `members` has the code for what each step holds."""

    def __init__(self, inputs: Mapping[Value, str], members: Mapping[Step, Sequence[str]]) -> None:
        self._names, self._members = dict(inputs), members
        self._numbers: dict[Value, str] = {}
        self._uses = Counter[Value]()

    def lines(self, steps: Sequence[Step]) -> list[str]:
        """The statements, of which the last returns the last step's result."""
        for step in own_steps(steps):
            names = Counter(each.id for each in ast.walk(ast.parse(step.code)) if isinstance(each, ast.Name))
            self._uses.update({value: names[f"v{n}"] for n, value in enumerate(step.inputs)})
        return self._body(steps, set(), returns=True)

    def _number(self, value: Value) -> str:
        return self._numbers.setdefault(value, f"t{len(self._numbers)}")

    def _inlined(self, steps: Sequence[Step]) -> list[_Statement]:
        statements: list[_Statement] = []
        offered: dict[Target, _Statement] = {}
        for step in steps:
            table = {f"v{n}": self._number(value) for n, value in enumerate(step.inputs)}
            table |= {f"h{n}": code for n, code in enumerate(self._members[step])}
            own = _Statement(step, _replaced(step.code, table), list(step.reads), step.role)
            place = len(statements)
            values = [value for value in step.inputs if value in offered and step.kind != "loop"]
            for value in sorted(values, key=lambda value: len(offered[value].code)):
                inner = offered[value]
                code = _replaced(own.code, {self._number(value): inner.code})
                is_named = inner.role not in ("", "size") and step.kind == "matmul"
                if len(code) <= _WIDEST and len(re.findall(r"self\.\w+\(", code)) <= _MOST_LAYERS and not is_named:
                    own.code, own.reads = code, [*inner.reads, *(each for each in own.reads if each is not value)]
                    own.role = own.role or (inner.role if inner.role != "size" else "")
                    # What only continues an expression stays in its place.
                    place = statements.index(inner) if len(step.reads) == 1 else place - 1
                    statements.remove(inner)
            statements.insert(len(statements) if step is steps[-1] else place, own)
            if isinstance(step.target, Value) and self._uses[step.target] == 1 and step.kind != "loop":
                offered[step.target] = own
        return statements

    def _body(self, steps: Sequence[Step], outer: set[Value], returns: bool = False) -> list[str]:
        statements, lines = self._inlined(steps), []
        last_reads = {value: place for place, each in enumerate(statements) for value in each.reads}
        for place, statement in enumerate(statements):
            step = statement.step
            alive = outer | {value for value in self._names if last_reads.get(value, -1) > place}
            if step.bodies:
                lines += self._control(statement, alive | set(statement.reads))
            elif step.kind == "loop":
                lines += self._loop(statement, alive)

            elif returns and statement is statements[-1]:
                lines.append(f"return {_bare(self._code(statement))}")
            else:
                code = _bare(self._code(statement))
                for value in step.results:
                    self._name(value, statement, alive)
                if (target := _bare(self._target(step.target))) != code:
                    lines.append(f"{target} = {code}")
        return lines

    def _code(self, statement: _Statement) -> str:
        return _replaced(statement.code, {self._number(v): self._names[v] for v in statement.reads if v in self._names})

    def _target(self, target: Target) -> str:
        if isinstance(target, tuple):
            return f"({', '.join(map(self._target, target))}{',' * (len(target) == 1)})"
        return self._names[target] if target else "_"

    def _name(self, value: Value, statement: _Statement, alive: set[Value]) -> None:
        if value not in self._names:  # The results of an `if` or `while` are named before its bodies are written.
            taken = {self._names[each] for each in alive if each in self._names}
            dying = [self._names[each] for each in statement.reads if self._names.get(each) in _SCRATCH]
            role = statement.role
            wanted = [role] if role else [*(["x"] if "x" in dying else dying), *_SCRATCH]
            more = (f"{role or 'x'}{n}" for n in itertools.count(2))
            self._names[value] = next(name for name in itertools.chain(wanted, more) if name not in taken)
        alive.add(value)

    def _loop(self, statement: _Statement, alive: set[Value]) -> list[str]:
        step = statement.step
        first, *rest = (self._names[value] for value in step.inputs)
        self._name(step.results[0], statement, alive | set(step.inputs[1:]))
        x = self._names[step.results[0]]
        start = [f"{x} = {first}"] * (x != first)
        return [*start, f"for layer in {self._members[step][0]}:", f"    {x} = layer({', '.join([x, *rest])})"]

    def _control(self, statement: _Statement, alive: set[Value]) -> list[str]:
        step = statement.step
        if step.kind == "while":
            self._name(step.inputs[0], _Statement(step, "", [], "running"), alive)
        for value in step.results:
            self._name(value, statement, alive)
        condition = _replaced(statement.code, {self._number(v): self._names[v] for v in alive if v in self._names})
        first, second = (self._body(body, alive) or ["pass"] for body in step.bodies)
        indented = [[f"    {line}" for line in lines] for lines in (first, second)]
        if step.kind == "while":
            return [*first, f"while {condition}:", *indented[1]]
        return [f"if {condition}:", *indented[0], "else:", *indented[1]]
