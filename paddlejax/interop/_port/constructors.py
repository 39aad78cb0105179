"""The classes' constructors, made from the live layers, and the place of each weight."""

from __future__ import annotations

import ast
import contextlib
import copy
import functools
import inspect
import textwrap
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from paddlejax import nn
from paddlejax._builder.rewriting import syntax
from paddlejax._eager import parameter
from paddlejax._eager.tensor import Tensor
from paddlejax.interop._pairing import Place
from paddlejax.interop._port import leaves, terms
from paddlejax.interop._port.context import Context, attribute_name, local_name
from paddlejax.interop._port.finishing import Finishing
from paddlejax.interop._port.terms import Step, items_of
from paddlejax.interop._port.trees import Rewriter, identifier, literal, parsed, reach, statement, steps_of
from paddlejax.interop._port.unifying import LATER, Hints, Parameter, Unifier
from paddlejax.interop._port.units import Kind
from paddlejax.nn.layer.layers import Layer

# What Paddle's layers call the arguments of Flax's.
_PADDLE_NAMES = {
    "in_features": ("in_channels", "input_size"),
    "out_features": ("out_channels",),
    "num_features": ("num_channels", "normalized_shape", "num_parameters"),
    "features": ("embedding_dim", "hidden_size"),
    "strides": ("stride",),
    "kernel_dilation": ("dilation",),
    "feature_group_count": ("groups",),
    "rate": ("p",),
}
_STATISTICS = {"mean", "var"}
_SHORTER = {"shape": "size", "feature_group_count": "groups", "kernel_dilation": "dilation"}


@dataclass
class Constructor:
    parameters: list[Parameter] = field(default_factory=list)
    body: list[ast.stmt] = field(default_factory=list)
    takes_rngs: bool = False


class Constructors:
    def __init__(self, context: Context) -> None:
        self.context, self.root = context, context.observer.root
        self.done: dict[Kind, Constructor] = {}  # Each after those that it calls.
        self.places: list[tuple[Tensor, Place]] = []
        self.modules: dict[int, tuple[Layer, str]] = {}  # The layers with classes, and their paths.
        self._started: set[Kind] = set()
        self._later: list[Layer] = []
        self._ties: list[ast.stmt] = []
        self._paths: dict[int, tuple[Step, ...]] = {}
        self._names: dict[Kind, list[str]] = {}
        self._frozen = {id(each) for each in self._outermost_frozen(self.root)}
        self._thawed = {id(x) for each in self._outermost_frozen(self.root) for x in each.sublayers()}
        self._enlist(self.root, set())
        self._term(self.root, "")
        self._locate(self.root, ())
        made, tied = self.done[context.units.kind_of(self.root)], set(map(_target, self._ties))
        made.body = [each for each in made.body if _target(each) not in tied] + self._ties

    def _outermost_frozen(self, layer: Layer) -> Iterator[Layer]:
        for child in layer.children():
            parameters = child.parameters()
            if parameters and not any(map(terms.is_trained, parameters)):
                yield child
            else:
                yield from self._outermost_frozen(child)

    def _enlist(self, value: object, met: set[int]) -> None:
        """Give each layer to its class, though it may never have run."""
        for layer in terms.parts_in(value):
            if isinstance(layer, Layer) and id(layer) not in met and not self.context.leaf(layer):
                met.add(id(layer))
                names = self.context.units.kind_of(layer).attributes if self.context.is_class(layer) else ()
                self._enlist([*layer.children(), *[vars(layer).get(name) for name in names]], met)

    def _members(self, layer: Layer) -> dict[str, object]:
        """The attributes that the port reads, and any others that hold weights."""
        kind = self.context.units.kind_of(layer)
        if kind not in self._names:
            names = [name for name in kind.attributes if name not in ("training", "rngs")]
            for each in kind.instances:
                covered = terms.parameters_in([_attribute(each, name) for name in names])
                own = {"layers": list(each)} if isinstance(each, nn.Sequential | nn.LayerList) else each._sub_layers
                for name, value in {**own, **each._parameters}.items():
                    if name not in names and (name == "layers" or terms.parameters_in(value) - covered):
                        names.append(name)
                        covered |= terms.parameters_in(value)
            order = [name for each in kind.instances for name in vars(each)]
            self._names[kind] = sorted(names, key=lambda name: order.index(name) if name in order else -1)
        settings = {name: table.get(id(layer)) for name, table in kind.settings.items()}
        return {name: settings[name] if name in settings else _attribute(layer, name) for name in self._names[kind]}

    def _term(self, value: object, name: str) -> ast.expr:
        if isinstance(value, Tensor):
            return terms.tensor_term(self.context, name, value)
        if (items := items_of(self.context, value)) is not None:
            parts = [self._term(each, name) for each in items.values()]
            if isinstance(value, nn.Sequential):
                term: ast.expr = ast.Call(parsed("nnx.Sequential"), parts, [])
            elif isinstance(value, dict | nn.LayerDict | nn.ParameterDict):
                term = parsed("nnx.Dict(x)", x=ast.Dict([ast.Constant(each) for each in items], list(parts)))
            else:
                term = parsed("nnx.List(x)", x=ast.List(parts, ast.Load()))
        elif not isinstance(value, Layer):
            return parsed(literal(value))
        elif leaf := self.context.leaf(value):
            term = terms.leaf_term(self.context, value, leaf)[0]
            weights = {key: x for key, (x, _) in leaf.paths.items() if isinstance(x, parameter.Parameter)}
            frozen = sorted(
                {key.rpartition(".")[2] for key, x in weights.items() if not terms.is_trained(x)} - _STATISTICS
            )
            if frozen and id(value) not in self._frozen | self._thawed:
                term = parsed(f"freeze(x, {', '.join(map(repr, frozen))})", x=term)
        elif self.context.is_class(value):
            term = self._instance(value)
        else:
            term = terms.function_term(self.context, value)
        return parsed("freeze(x)", x=term) if id(value) in self._frozen else term

    def _instance(self, layer: Layer) -> ast.expr:
        kind = self.context.units.kind_of(layer)
        if kind not in self._started:
            self._started.add(kind)
            self.done[kind] = self._constructor(kind)
        if kind not in self.done:  # It holds a layer of its own class, which it must be given.
            self._later.append(layer)
            return parsed(f"{LATER}{len(self._later) - 1}")
        place, made = [id(each) for each in kind.instances].index(id(layer)), self.done[kind]
        values = {each.name: each.column[place] or parsed(each.default or "None") for each in made.parameters}
        keywords = [ast.keyword(name, _Resolving(self).applied(copy.deepcopy(x))) for name, x in values.items()]
        for keyword, each in zip(keywords, made.parameters):
            vars(keyword)["is_size"] = each.is_size
        return ast.Call(parsed(kind.name), [], keywords + [ast.keyword("rngs", parsed("rngs"))] * made.takes_rngs)

    def _constructor(self, kind: Kind) -> Constructor:
        members = [self._members(each) for each in kind.instances]
        columns = {name: [self._term(each[name], name) for each in members] for name in members[0]}
        parts = [name for name in columns if any(True for each in members for _ in terms.parts_in(each[name]))]
        last = [name for name in parts if "out_features" in ast.unparse(columns[name][0])][-1:]
        for names_sizes in True, False:  # Where some sizes differ, the others are no part of the signature.
            unifier, values = Unifier(len(members), _hints(type(kind.instances[0])), names_sizes), {}
            for name in sorted(columns, key=parts.__contains__):  # Settings come first, and so name the parameters.
                value = next((each[name] for each in members if each[name] is not None), None)
                names = functools.partial(_names, kind.instances[0], name, value, name in last)
                is_size = name not in parts and name.strip("_").endswith(("dim", "heads", "size"))
                values[name] = unifier.unified(columns[name], names, is_size=is_size)
            if not any(each.is_size and each.differs for each in unifier.parameters):
                break
        body = [statement(f"self.{attribute_name(name)} = x", x=values[name]) for name in columns]
        if leaves.runs_as(kind.instances[0], nn.Sequential):
            match items := values["layers"]:
                case ast.Call(ast.Attribute(_, "List"), [listed]):
                    items = listed
            body = [statement("super().__init__(*x)", x=items)]
        body += [statement("self.deterministic = False")] * ("training" in kind.attributes)
        body += [statement("self.rngs = rngs.fork()")] * ("rngs" in kind.attributes)
        parameters = sorted(unifier.parameters, key=lambda each: each.default is not None)
        return Constructor(parameters, body, "rngs" in syntax.read(body))

    def _locate(self, value: object, path: tuple[Step, ...], order: tuple[int, ...] | None = None) -> None:
        has_state = isinstance(value, Tensor) or (isinstance(value, Layer) and terms.parameters_in(value))
        if has_state and self._paths.setdefault(id(value), path) != path:
            self._ties.append(statement(f"self{reach(path)} = self{reach(self._paths[id(value)])}"))
        elif isinstance(value, Tensor):
            self.places.append((value, Place(".".join(map(str, path)), leaves.converter(order))))
        elif (items := items_of(self.context, value)) is not None:
            for key, each in items.items():
                self._locate(each, (*path, *["layers"] * isinstance(value, nn.Sequential), key))
        elif isinstance(value, Layer) and (leaf := self.context.leaf(value)):
            inner = terms.leaf_term(self.context, value, leaf)[1]
            for name, (weight, order) in leaf.paths.items():
                self._locate(weight, (*path, *inner, *steps_of(name)), order)
        elif isinstance(value, Layer) and self.context.is_class(value):
            self.modules[id(value)] = value, ".".join(map(str, path))
            for name, each in self._members(value).items():
                self._locate(each, (*path, attribute_name(name)))

    def definition(self, kind: Kind) -> list[ast.stmt]:
        """The class's `__init__`, if it needs one."""
        made = self.done[kind]
        parts = [each.name + (f"={each.default}" if each.default else "") for each in made.parameters]
        tree = statement(f"def __init__({', '.join(['self', *parts, *['*, rngs: nnx.Rngs'] * made.takes_rngs])}): pass")
        signatures = {each.name: {x.name: x.default for x in other.parameters} for each, other in self.done.items()}
        vars(tree)["body"] = [Finishing(signatures).applied(_reparsed(each)) for each in made.body]
        return [tree] if made.body else []


def _target(assignment: ast.stmt) -> str:
    return ast.unparse(ast.fix_missing_locations(assignment)).partition(" = ")[0]


def _reparsed(tree: ast.stmt) -> ast.stmt:
    return statement(ast.unparse(ast.fix_missing_locations(tree)))


class _Resolving(Rewriter):
    def __init__(self, constructors: Constructors) -> None:
        self._constructors = constructors

    def rewritten(self, node: ast.AST) -> ast.AST:
        if isinstance(node, ast.Name) and node.id.startswith(LATER):
            return self._constructors._instance(self._constructors._later[int(node.id.removeprefix(LATER))])
        return node


def _attribute(layer: Layer, name: str) -> object:
    is_list = name == "layers" and isinstance(layer, nn.Sequential | nn.LayerList)
    return list(layer._sub_layers.values()) if is_list else getattr(layer, name, None)


def _names(layer: Layer, attribute: str, value: object, is_last: bool, slot: str) -> list[str]:
    """For a parameter: what the user's constructor passed there, and else names after the slot and the attribute."""
    stem = identifier(attribute.strip("_"))
    if not slot:
        return [local_name(stem)]
    passed = _passed(type(layer), attribute, type(value))
    own = [passed[each] for each in (slot, *_PADDLE_NAMES.get(slot, ())) if each in passed]
    short = _SHORTER.get(slot, slot)
    general = ["hidden_features"] if slot == "out_features" and not is_last else [short]
    return [local_name(each) for each in (*own, *general, f"{stem}_{short.removeprefix('out_')}")]


def _hints(kind: type) -> Hints:
    nodes = _nodes_of(vars(kind).get("__init__"))
    products = [x for x in nodes if isinstance(x, ast.BinOp) and isinstance(x.op, ast.Mult | ast.FloorDiv)]
    factors = {getattr(side, "value", None) for each in products for side in (each.left, each.right)}
    return Hints({each.arg for each in nodes if isinstance(each, ast.arg)}, factors)


def _passed(kind: type, attribute: str, member: type) -> dict[str, str]:
    """The variables that a class's constructor passes to that of a member, by the member's parameters."""
    for node in _nodes_of(vars(kind).get("__init__")):
        match node:
            case ast.Assign([ast.Attribute(_, name)], ast.Call(_, args, keywords)) if name == attribute:
                given = dict(zip(inspect.signature(member).parameters, args)) if issubclass(member, Layer) else {}
                given |= {str(each.arg): each.value for each in keywords}
                names = {key: getattr(x, "id", getattr(x, "attr", "")).strip("_") for key, x in given.items()}
                return {key: each for key, each in names.items() if each}
    return {}


@functools.lru_cache(256)
def _nodes_of(function: Callable[..., object] | None) -> list[ast.AST]:
    with contextlib.suppress(OSError, TypeError, SyntaxError):
        return list(ast.walk(ast.parse(textwrap.dedent(inspect.getsource(function))))) if function else []
    return []
