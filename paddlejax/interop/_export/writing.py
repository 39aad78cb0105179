"""Writes an ExportPlan as `model.py`.

Text from a model reaches the file in two ways only: `_fresh` makes an unused identifier of it, and `_spelt` a literal.
"""

from __future__ import annotations

import inspect
import keyword
import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import numpy as np

from paddlejax._core.errors import Unimplemented
from paddlejax._core.graph import Graph, Node, Value, values_in
from paddlejax._engine import jax_compat
from paddlejax._engine.analysis import SHAPE_OPS, is_small
from paddlejax._engine.jaxprs import FlatJaxpr
from paddlejax.interop._export import runtime
from paddlejax.interop._export.layout import function_lines, indented, tuple_of, wrapped
from paddlejax.interop._export.plan import ExportPlan
from paddlejax.interop._export.primitives import Printer
from paddlejax.interop._export.whole import WholeTrace, as_pairs
from paddlejax.ops import OPS, registry
from paddlejax.ops.source import Module

_HEADER = '''"""A Paddle model in plain JAX: `apply(load_params(), *inputs)`. The ops that it uses follow it."""'''
_TAIL = "# From here on sizes depend on the data. Arrays are padded to their bounds, and ops are spelt out in `lax`."


def model_source(plan: ExportPlan, whole: WholeTrace | None = None) -> str:
    """The text of `model.py`. Large constants are added to the plan's weights.

    With `whole`, the plan gives its entries, and its tail follows.
    """
    return _Writer(plan).text(whole)


class _Writer:
    def __init__(self, plan: ExportPlan) -> None:
        self.plan, self.module = plan, Module(reserved=("apply", "params", "state", "_"))
        self.names: dict[Value, str] = {}
        self.counts: Counter[str] = Counter()
        for name in ("jax", "jnp", "np", "load_params"):
            self._helper(name)
        self.loader = self.module.definitions.pop()
        self.settings = self.module.include(jax_compat.__name__, "users_semantics")
        self.kernels = {op: self.module.kernel(op) for op in sorted({n.op for n in plan.graph.walk() if not n.regions})}

    def text(self, whole: WholeTrace | None) -> str:
        graph = self.plan.graph
        if whole:
            self.module.include(Printer.__module__, "lax")  # Before any name of the model's could take it.
        inputs = [self._name(feed, feed.name, "x") for feed in graph.inputs]
        kinds = whole.input_types if whole else [feed.type or "any array" for feed in graph.inputs]
        types = [f"{name}: {kind}" for name, kind in zip(inputs, kinds)]
        taken = [f"{name} = jnp.asarray({name})" for name in inputs]
        body, results = list(self._block(graph)), [self._spelt(each) for each in graph.outputs]
        if whole:
            exactly = self._helper("_exactly")
            taken = [f"{x} = {exactly}({kind.shape}, {x!a}, {x})" for x, kind in zip(inputs, whole.input_types)]
            types += ["", "An output whose size depends on the data is a pair: a padded array, and its true sizes."]
            types += ["Those are -1 if the run failed."]
            body += self._tail(whole.tail, results)
        else:
            body.append(f"return {', '.join(results)}")
        lines = [
            '"""The outputs, as a pure function for `jax.jit`, `vmap` and `grad`. Below, -1 is any size.',
            *("", *types, '"""'),
            "params = jax.tree.map(jnp.asarray, params)",
            *taken,
            f"with {self.settings}():",
            *indented(body),
        ]
        apply = "\n".join([f"def apply({', '.join(['params', *inputs])}):", *indented(lines)])
        imports = "\n".join(sorted(self.module.imports))
        return "\n\n\n".join([f"{_HEADER}\n\n{imports}", self.loader, apply, *self.module.definitions]) + "\n"

    def _tail(self, tail: FlatJaxpr, entries: Sequence[str]) -> Iterator[str]:
        def constant(array: np.ndarray) -> str:
            if not array.ndim and array.dtype.isbuiltin == 1:
                return f"np.{array.dtype.name}({self._spelt(array.item())})"
            self.plan.constants[value := Value()] = array
            return self._value(value, False)

        printer = Printer(self._fresh, self._spelt, constant)
        names = [self._fresh("v") for _ in entries]
        yield from ("", _TAIL)
        for name, entry, slot in zip(names, entries, tail.inputs):  # It was traced with or without 64-bit types.
            yield f"{name} = jnp.asarray({entry}, {tail.types[slot].dtype.name!a})"
        lines, results = printer.block(tail, names)
        yield from lines
        yield f"return {_nested(as_pairs(jax.tree.unflatten(tail.structure, results)))}"

    def _helper(self, name: str) -> str:
        return self.module.include(runtime.__name__, name)

    def _fresh(self, wish: str, otherwise: str = "value") -> str:
        stem = "_".join(re.findall("[A-Za-z0-9]+", wish))[:48]
        if not stem[:1].isalpha():
            stem = f"{otherwise.strip('_')}_{stem}".rstrip("_")
        name = stem
        while name in self.module.taken or keyword.iskeyword(name):
            self.counts[stem] += 1
            name = f"{stem}_{self.counts[stem]}"
        self.module.taken.add(name)
        return name

    def _name(self, value: Value, wish: str, otherwise: str) -> str:
        self.names[value] = self._fresh(wish, otherwise)
        return self.names[value]

    def _target(self, output: Any, node: Node) -> str:
        """A result is called after the layer whose weight its op reads, else as in the model, else after the op."""
        if type(output) is tuple:
            return tuple_of(self._target(each, node) for each in output)
        if output not in self.plan.read:
            return "_"
        layers = [self.plan.weight_names.get(value, "").rpartition(".")[0] for value in node.inputs if not node.regions]
        own = re.sub(r"\.tmp_\d+$|^[^A-Za-z].*", "", output.name)
        return self._name(output, next(filter(None, layers), own), "result" if node.regions else node.op)

    def _block(self, graph: Graph) -> Iterator[str]:
        for node in graph.nodes:
            yield from {"if": self._if, "while": self._while}.get(node.op, self._call)(node)

    def _call(self, node: Node) -> list[str]:
        op, now = OPS[node.op], not self.plan.on_numpy.isdisjoint(node.results)
        declared = inspect.signature(op.function).parameters
        arguments, by_position = [], True
        for name in op.parameters:
            if name not in node.args or _is_default(node.args[name], declared[name].default, op.parameters[name].kind):
                by_position = False
                continue
            by_position &= declared[name].kind is not inspect.Parameter.KEYWORD_ONLY
            text = self._argument(node, name, now)
            if not now and op.without_gradient([name]) and any(map(self._may_vary, values_in([node.args[name]]))):
                text = f"jax.lax.stop_gradient({text})"
            arguments.append(text if by_position else f"{name}={text}")
        function = self.kernels[node.op]
        if now and op.takes_namespace:
            arguments.append("xp=np")
        if now and node.op not in SHAPE_OPS:
            function, arguments = self._helper("_now"), [function, *arguments]
        targets = [self._target(output, node) for output in node.outputs]
        if len(op.outputs) > 1 and set(targets[1:]) - {"_"}:
            return wrapped(f"{', '.join(targets + ['_'] * (len(op.outputs) - len(targets)))} = {function}", arguments)
        return wrapped(f"{targets[0]} = {function}", arguments, "[0]" if len(op.outputs) > 1 else "")

    def _may_vary(self, value: Value) -> bool:
        is_float = value.type is None or value.type.dtype.kind in "fcV"
        return is_float and value not in self.plan.constants and value not in self.plan.on_numpy

    def _argument(self, node: Node, name: str, now: bool) -> str:
        op, arg = OPS[node.op], node.args[name]
        kind = op.parameters[name].kind
        if kind == "DType" and arg is not None and not (now and op.takes_namespace):
            return f"{self._helper('_dtype')}({np.dtype(arg).name!a})"
        if kind in ("Array", "Arrays"):
            return self._spelt(arg, now and node.op not in SHAPE_OPS)
        is_size = now or name in op.must_be_known(node.args)
        parts = arg if type(arg) is tuple else (arg,)
        texts = [
            self._spelt(each, is_size or each in self.plan.on_numpy) if type(each) is Value else self._spelt(each, True)
            for each in parts
        ]
        text = tuple_of(texts) if type(arg) is tuple else texts[0]
        if not values_in([arg]) or kind.startswith("Known") or not (convert := registry._CONVERTERS.get(kind)):
            return text
        if convert.__name__.isidentifier():
            return f"{self.module.include(registry.__name__, convert.__name__)}({text})"
        return f"{self.module.include(registry.__name__, '_CONVERTERS')}[{kind!a}]({text})"

    def _if(self, node: Node) -> Iterator[str]:
        branches = self._fresh("if_true"), self._fresh("if_false")
        for name, region in zip(branches, node.regions):
            body = list(self._block(region))
            results = [
                self._spelt(own, outer in self.plan.on_numpy) for own, outer in zip(region.outputs, node.outputs)
            ]
            yield from function_lines(f"{name}()", body, results)
        condition, (true, false) = self._spelt(node.args["cond"], self.plan.is_decided(node)), branches
        targets = tuple_of(self._target(output, node) for output in node.outputs)
        if self.plan.is_decided(node):
            yield f"{targets} = {true}() if {condition} else {false}()"
            return
        if any(None in region.outputs for region in node.regions):
            fill = self._helper("_or_zeros")
            true, false = f"lambda: {fill}({true}(), {false})", f"lambda: {fill}({false}(), {true})"
        yield from wrapped(f"{targets} = jax.lax.cond", [f"{self._helper('_truth')}({condition})", true, false])

    def _while(self, node: Node) -> Iterator[str]:
        def state(condition: Any, *values: Any) -> list[str]:
            return [f"{self._helper('_truth')}({self._spelt(condition)})", *map(self._spelt, values)]

        (region,), name, start = node.regions, self._fresh("loop_body"), self._fresh("loop_start")
        first = state(node.args["cond"], *node.args["carried"])
        carried = tuple_of(["_", *(self._name(value, value.name, "carried") for value in region.inputs)])
        yield from function_lines(
            f"{name}(state)", [f"{carried} = state", *self._block(region)], state(*region.outputs)
        )
        yield f"{start} = {tuple_of(first)}"
        if None in node.args["carried"]:
            yield f"{start} = {self._helper('_or_zeros')}({start}, {name}, {start})"
        targets = tuple_of(["_", *(self._target(output, node) for output in node.outputs)])
        yield from wrapped(f"{targets} = jax.lax.while_loop", ["lambda state: state[0]", name, start])

    def _spelt(self, item: Any, on_numpy: bool = False) -> str:
        """An expression for a value or an attribute, with its arrays on NumPy or on JAX."""
        if type(item) is Value:
            return self._value(item, on_numpy)
        if item is None or item is ... or type(item) in (bool, int, str):
            return ascii(item)
        if type(item) is float:
            return repr(item) if math.isfinite(item) else f"float('{item}')"
        if type(item) is complex:
            return f"complex({self._spelt(item.real)}, {self._spelt(item.imag)})"
        if type(item) is slice:
            return f"slice{self._spelt((item.start, item.stop, item.step))}"
        if type(item) in (tuple, list):
            parts = [self._spelt(each, on_numpy) for each in item]
            return tuple_of(parts) if type(item) is tuple else f"[{', '.join(parts)}]"
        if isinstance(item, np.dtype):
            return f"np.dtype({item.name!a})"
        if isinstance(item, np.generic):
            return self._spelt(item.item())
        if isinstance(item, np.ndarray):
            if not item.size:
                text = f"np.zeros({item.shape}, {item.dtype.name!a})"
            else:
                text = f"np.array({self._spelt(item.tolist())}, {item.dtype.name!a})"
            return text if on_numpy else f"jnp.asarray({text})"
        raise Unimplemented(f"an attribute of type {type(item).__name__} cannot be exported")

    def _value(self, value: Value, on_numpy: bool) -> str:
        plan = self.plan
        if value in plan.constants:
            array = plan.constants[value]
            if on_numpy or not isinstance(array, np.ndarray) or is_small(array):
                return self._spelt(array, on_numpy)
            name = plan.weight_names.get(value) or plan.store(value, self._fresh("constant"), array)
            return f"jax.lax.stop_gradient(params[{name!a}])"
        if value in plan.weight_names:
            name = plan.weight_names[value]
            return self._spelt(plan.weights[name], True) if on_numpy else f"params[{name!a}]"
        return f"jnp.asarray({self.names[value]})" if value in plan.on_numpy and not on_numpy else self.names[value]


def _is_default(arg: Any, default: Any, kind: str) -> bool:
    if kind == "float" and type(arg) is type(default) is float and abs(default) < 1e38:
        return arg in (default, float(np.float32(default)))  # Files hold these in 32 bits.
    return type(arg) is type(default) and repr(arg) == repr(default)


def _nested(names: object) -> str:
    return tuple_of(map(_nested, names)) if isinstance(names, tuple) else str(names)
