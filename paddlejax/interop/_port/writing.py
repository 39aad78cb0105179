"""Translates a whole model, again and again until its layouts and classes have settled."""

from __future__ import annotations

import ast
import inspect
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from paddlejax import nn
from paddlejax._core.errors import Unimplemented
from paddlejax.interop._port import functions, leaves, printing
from paddlejax.interop._port.constructors import Constructors
from paddlejax.interop._port.context import Context, Member
from paddlejax.interop._port.finishing import with_shared_options
from paddlejax.interop._port.kernels import Kernels
from paddlejax.interop._port.observing import Observer
from paddlejax.interop._port.samples import undone
from paddlejax.interop._port.trees import Unportable, remark, statement
from paddlejax.interop._port.units import Kind, Unit, Variants

_MOST_PASSES = 100
_LOAD = '''def load(folder=Path(__file__).parent / "weights"):
    """The model with the weights that it was ported with."""
    model = nnx.eval_shape(lambda: {construction})
    device = jax.sharding.SingleDeviceSharding(jax.local_devices()[0])
    shapes = jax.tree.map(lambda x: x.update(sharding=device), nnx.to_pure_dict(nnx.state(model)))
    nnx.update(model, ocp.StandardCheckpointer().restore(Path(folder).absolute(), shapes))
    return model'''


@dataclass
class Draft:
    """`holes` has a line for each method that only raises."""

    text: str
    context: Context
    constructors: Constructors
    construction: str
    holes: list[str]

    @property
    def unreached(self) -> list[str]:
        """The files and lines of the branches that no input took."""
        return list(dict.fromkeys(re.findall(r'\bunreached\("([^"]+)"\)', self.text)))


def drafted(observer: Observer, faults: Mapping[int, str]) -> Draft:
    """`faults` are what checking has found wrong with the `forward` of layers, by their ids."""
    with undone(observer.root, True):  # A layer that stays in eval mode while the model trains has another module.
        return _settled(observer, faults)


def _settled(observer: Observer, faults: Mapping[int, str]) -> Draft:
    variants: Variants = {}
    context, signatures = _context(observer, variants, faults), -1
    for _ in range(_MOST_PASSES):
        units, opaque = _translated(context), len(observer.opaque)
        try:
            constructors = Constructors(context)
        except Unportable:
            if len(observer.opaque) == opaque:
                raise
            # One of Paddle's own layers has turned out to need a class.
            context = _context(observer, variants, faults)
            continue
        if context.units.wanted != variants:
            context = _context(observer, variants := context.units.wanted, faults)
        elif signatures == (signatures := sum(each.keeps_signature for each in units)) and context.layouts.settle():
            return _draft(context, constructors, units)
        context.layouts.settle()
    raise Unimplemented("the layouts of this model do not settle")


def _context(observer: Observer, variants: Variants, faults: Mapping[int, str]) -> Context:
    context = Context(observer, variants)
    for key, cause in faults.items():
        if frame := observer.visits[key][0].frame:
            context.units.of(frame).fault = Unportable(cause)
    return context


def _translated(context: Context) -> list[Unit]:
    """The functions that the port needs. Their classes learn which attributes they need."""
    context.definitions.clear()
    context.imports.clear()
    context.kernels = Kernels(context.taken)
    context.arrays.clear()
    for kind in context.units.kinds.values():
        kind.attributes.clear()
    kinds = [each for each in context.units.kinds.values() if context.is_class(each.instances[0])]
    units = [unit for kind in kinds for unit in kind.units if unit.name == "__call__"]
    for unit in units:
        definition = functions.definition(context, unit)
        assert definition
        for need in context.needs(definition.tree):
            if isinstance(need, Member):
                need.kind.attributes[need.name] = None
            elif isinstance(need, Unit) and need not in units:
                units.append(need)
            elif isinstance(need, str):
                context.imports.add(f"import {need}")
    return units


def _draft(context: Context, constructors: Constructors, units: list[Unit]) -> Draft:
    root = context.units.kind_of(context.observer.root)
    definitions = {unit: each for unit in units if (each := context.definitions[unit])}
    holes = [
        f"{unit.source.file}:{each.hole.line}: {f'{unit.kind.name}.' if unit.kind else ''}{unit.name}: {each.hole}"
        for unit, each in definitions.items()
        if each.hole
    ]
    kernels = [printing.text_of(each) for each in ast.parse("\n".join(context.kernels.module.definitions)).body]
    parts = [printing.text_of(each.tree) for unit, each in reversed(definitions.items()) if not unit.kind]
    starts = {kind: constructors.definition(kind) for kind in constructors.done}
    parts += filter(None, ["\n".join(map(printing.text_of, with_shared_options([*starts.values()], context.taken)))])
    for kind, start in starts.items():
        methods = [definitions[unit].tree for unit in sorted(kind.units, key=_order) if unit in definitions]
        cause = context.observer.opaque.get(id(kind.instances[0]))
        if cause and all(each.name != "__call__" for each in kind.units):
            holes.append(f"{_start_of(kind)}: {kind.name}.__call__: {cause}")
        members = [*_summary(kind), *start, *methods, *_missing_call(kind, cause)]
        base = "Sequential" if leaves.runs_as(kind.instances[0], nn.Sequential) else "Module"
        body = "\n\n".join(printing.text_of(each, "    ") for each in members)
        parts.append(f"class {kind.name}(nnx.{base}):\n{body}")
    construction = f"{root.name}({'rngs=nnx.Rngs(0)' * constructors.done[root].takes_rngs})"
    parts.append(_LOAD.format(construction=construction))
    docstring = f"{root.name} in Flax NNX, ported from Paddle."
    if any(context.layouts.is_last([frame.result, *frame.values.values()]) for frame in context.observer.frames):
        docstring += " Inside it, channels come last."
    imports = context.imports - {"import numpy"} | set(context.kernels.module.imports)
    return Draft(printing.module_text(docstring, parts, kernels, imports), context, constructors, construction, holes)


def _order(unit: Unit) -> tuple[bool, int]:
    return unit.name == "__call__", unit.source.tree.lineno


def _summary(kind: Kind) -> Iterator[ast.stmt]:
    if summary := functions.summary_of(vars(type(kind.instances[0])).get("__doc__")):
        yield remark(summary)


def _missing_call(kind: Kind, cause: str | None) -> Iterator[ast.stmt]:
    if not leaves.runs_as(kind.instances[0], nn.Sequential) and all(each.name != "__call__" for each in kind.units):
        cause = f"{_start_of(kind)}: {cause or 'it never ran while the model was ported'}"
        yield statement(f"def __call__(self, *args, **kwargs): raise NotImplementedError({cause!r})")


def _start_of(kind: Kind) -> str:
    code = getattr(inspect.unwrap(type(kind.instances[0]).forward), "__code__", None)
    return f"{code.co_filename.rpartition('/')[2]}:{code.co_firstlineno}" if code else kind.name
