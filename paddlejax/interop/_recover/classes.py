"""A tree of blocks as source, and as live layers of the classes that it defines."""

from __future__ import annotations

import hashlib
import linecache
import sys
import types
from collections import defaultdict
from collections.abc import Hashable, Sequence

from paddlejax import nn
from paddlejax._core.graph import Value
from paddlejax._eager.parameter import Parameter
from paddlejax._eager.tensor import Tensor
from paddlejax.interop._recover import naming
from paddlejax.interop._recover.calls import ACTIVATIONS
from paddlejax.interop._recover.statements import Method
from paddlejax.interop._recover.steps import Block, Held, blocks_in, literal, own_steps
from paddlejax.interop._recover.structure import title_of

_IMPORTS = """import paddlejax as paddle
import paddlejax.nn.functional as F
from paddlejax import nn
from paddlejax._eager.dispatch import call
"""


def _held(block: Block) -> list[Held]:
    return [held for step in own_steps(block.steps) for held in step.held]


def _is_setting(content: object) -> bool:
    return not isinstance(content, nn.Layer | Tensor) and not blocks_in(content)


def _identity(held: Held) -> Hashable:
    return (held.hint, literal(held.content)) if _is_setting(held.content) else id(held.content)


class _Class:
    """What is equal in all instances is written into `forward`, and the rest are attributes."""

    def __init__(self, name: str, instances: Sequence[Block]) -> None:
        self.name, self._first = name, instances[0]
        rows = [_held(block) for block in instances]
        bases = [naming.common_path([held.path for held in row]) for row in rows]
        columns = list(zip(*rows))  # One thing that is held, in each instance.
        keys = [tuple(map(_identity, column)) for column in columns]
        fixed = {
            key: literal(h.content) for key, h in zip(keys, rows[0]) if len(set(key)) == 1 and _is_setting(h.content)
        }
        # A weight that is tied to that of a layer beside it is read from there.
        owners: dict[tuple[Hashable, ...], tuple[Hashable, ...]] = {
            tuple(id(getattr(held.content, "weight", None)) for held in column): key
            for key, column in zip(keys, columns)
        }
        members = {key: column for key, column in zip(keys, columns) if key not in fixed and key not in owners}
        paths = [[held.path[len(base) :] for held, base in zip(column, bases)] for column in members.values()]
        if name.startswith("Conv"):  # Its members are plainer as `conv` and `bn`.
            paths = [[] for _ in paths]
        names = dict(zip(members, naming.attribute_names([column[0].hint for column in members.values()], paths)))
        codes = fixed | {key: f"self.{name}" for key, name in names.items()}
        self._codes = [codes.get(key) or f"{codes[owners[key]]}.weight" for key in keys]
        self.attributes = [names.get(key) for key in keys]

    def source(self) -> str:
        block, codes = self._first, iter(self._codes)
        members = {step: [next(codes) for _ in step.held] for step in own_steps(block.steps)}
        for step in block.steps if block.form == -1 else ():
            step.role = "mask" if any(_is_mask(block, value) for value in step.results) else step.role
        names = naming.input_names([self._input_name(value) for value in block.inputs])
        lines = Method(dict(zip(block.inputs, names)), members).lines(block.steps)
        head = f"class {self.name}(nn.Layer):\n    def forward({', '.join(['self', *names])}):\n"
        return head + "".join(f"        {line}\n" for line in lines)

    def _input_name(self, value: Value) -> str:
        block = self._first
        if block.form == -1:
            return value.name
        if len(block.steps) == 1 and value in block.steps[0].operands:
            return block.steps[0].operands[value]
        return "x" if value is block.inputs[0] else "mask" if _is_mask(block, value) else "other"


def _is_mask(block: Block, value: Value) -> bool:
    """Whether all that is done with it is to add it to the scores of attention."""
    for step in block.steps:
        if value in step.inputs:
            inner = blocks_in(step.held[0].content) if step.held else []
            return _is_mask(inner[0], value) if inner else block.name == "Attention" and step.kind == "add"
    return False


def _activations(block: Block) -> list[str]:
    found = []
    for step in block.steps:
        inner = [each for held in step.held for each in blocks_in(held.content)]
        found += [title_of(step.kind)] * (step.kind in ACTIVATIONS) + [x for each in inner for x in _activations(each)]
    return found


def _titles(blocks: Sequence[Block]) -> list[str]:
    """Their names, with the first activation that one has and the first of its name lacks."""
    firsts = {block.name: _activations(block) for block in reversed(blocks)}
    return [b.name + next((x for x in _activations(b) if x not in firsts[b.name]), "") for b in blocks]


def layer_from(root: Block) -> nn.Layer:
    """The live layer. Its classes are in a module of their own, whose source `inspect` finds."""
    instances: dict[int, list[Block]] = defaultdict(list)

    def collect(block: Block) -> None:
        for inner in (each for held in _held(block) for each in blocks_in(held.content)):
            collect(inner)
        instances[block.form].append(block)

    collect(root)
    names = naming.class_names(_titles([blocks[0] for blocks in instances.values()]))
    classes = {form: _Class(name, blocks) for name, (form, blocks) in zip(names, instances.items())}
    module = _module_of("\n\n".join([_IMPORTS, *(each.source() for each in classes.values())]))

    def instance(block: Block) -> nn.Layer:
        layer: nn.Layer = getattr(module, classes[block.form].name)()
        held = [(step, each.content) for step in own_steps(block.steps) for each in step.held]
        for name, (step, content) in zip(classes[block.form].attributes, held):
            if inner := [instance(each) for each in blocks_in(content)]:
                content = (
                    nn.LayerList(inner) if step.kind == "loop" else nn.Sequential(*inner) if inner[1:] else inner[0]
                )
            if name and isinstance(content, Tensor) and not isinstance(content, Parameter):
                layer.register_buffer(name, content)
            elif name:
                setattr(layer, name, content)
        return layer

    return instance(root)


def _module_of(source: str) -> types.ModuleType:
    name = f"recovered_{hashlib.sha256(source.encode()).hexdigest()[:12]}"
    file = f"<{name}>"
    linecache.cache[file] = len(source), None, source.splitlines(keepends=True), file
    if name not in sys.modules:
        module = types.ModuleType(name)
        module.__file__ = file
        exec(compile(source, file, "exec", dont_inherit=True), vars(module))
        sys.modules[name] = module
    return sys.modules[name]
