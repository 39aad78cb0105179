"""Reads a ProgramDesc that Paddle saved for training. Its gradient ops become one node, and its updates our own."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from paddlejax._core.errors import Unimplemented
from paddlejax._core.graph import Graph, Node, TensorType, Value
from paddlejax._formats import program_desc, pruning
from paddlejax._formats.attributes import decode
from paddlejax._formats.legacy_rows import Row
from paddlejax._formats.scopes import Scope
from paddlejax._formats.training import TrainingProgram

_BACKWARD, _LOSS = 1, 256  # Bits of `op_role`.
_GRAD = "@GRAD"
_WORD = TensorType(np.dtype("uint32"), ())


class _Update(NamedTuple):
    """An optimizer's op as one of our kernels. Of its `settings`, capitals are slots and the rest attributes."""

    kernel: str
    state: str = ""
    settings: str = ""
    switches: Callable[[Mapping[str, Any]], dict[str, bool]] = lambda attributes: {}


_ADAM = "beta1 beta2 epsilon {} Beta1Pow Beta2Pow"
_UPDATES = {
    "sgd": _Update("_sgd"),
    "momentum": _Update("_momentum", "Velocity", "mu", lambda x: {"use_nesterov": x.get("use_nesterov", False)}),
    **dict.fromkeys(["adam", "adamw"], _Update("_adam", "Moment1 Moment2", _ADAM.format("coeff"))),
    "lamb": _Update(
        "_lamb",
        "Moment1 Moment2",
        _ADAM.format("weight_decay"),
        lambda x: {"adapt": bool(x.get("weight_decay") or x.get("always_adapt"))},
    ),
    "adamax": _Update("_adamax", "Moment InfNorm", "beta1 beta2 epsilon Beta1Pow"),
    "adagrad": _Update("_adagrad", "Moment", "epsilon"),
    "adadelta": _Update("_adadelta", "AvgSquaredGrad AvgSquaredUpdate", "epsilon rho"),
    "rmsprop": _Update(
        "_rmsprop", "Moment MeanSquare MeanGrad", "decay epsilon momentum", lambda x: {"centered": x["centered"]}
    ),
}


def read_training_desc(data: bytes) -> TrainingProgram | None:
    """None if the program has fetch ops, as one for inference does."""
    program = program_desc.parse(data)
    if any(op.type == "fetch" for op in program.blocks[0].ops):
        return None
    read = [
        name for block in program.blocks for op in block.ops if op.type != "sum" for name in pruning.names_in(op.inputs)
    ]
    with_gradient = {name.partition(_GRAD)[0] for name in read if _GRAD in name}
    _join_backward_ops(program.blocks[0])
    pruning.clear_unreached_blocks(program.blocks)
    return _TrainingReader(program, with_gradient).read_training()


def _join_backward_ops(block: Any) -> None:
    """Put one op `gradient` in place of the backward pass."""
    roles = [pruning.attribute(op, "op_role", 0) & (_BACKWARD | _LOSS) for op in block.ops]
    if not (backward := [op for op, role in zip(block.ops, roles) if role & _BACKWARD]):
        return
    made = dict.fromkeys(name for op in backward for name in pruning.names_in(op.outputs))
    seeds = [op for op in backward if op.type in ("fill_constant", "fill_any_like") and _fills_with_ones(op)]
    if len(seeds) != 1 or any(op.type.startswith("c_") or op.type.endswith("grad_grad") for op in backward):
        raise Unimplemented("only a backward pass from one loss, in one process, can be read")
    (loss,) = pruning.names_in(seeds[0].outputs)
    others = [op for op, role in zip(block.ops, roles) if not role & _BACKWARD]
    wanted = {name for op in others for name in pruning.names_in(op.inputs)}
    wanted |= {each.name + _GRAD for each in block.vars if each.persistable or each.need_check_feed}
    gradients = [name for name in made if name in wanted]
    inputs = {"Loss": [loss.removesuffix(_GRAD)], "X": [name.partition(_GRAD)[0] for name in gradients]}
    joined, first = type(block)(), next(n for n, role in enumerate(roles) if role & _BACKWARD)
    joined.ops.extend(others[:first])
    joined.ops.add(
        type="gradient",
        inputs=[{"parameter": slot, "arguments": names} for slot, names in inputs.items()],
        outputs=[{"parameter": "Out", "arguments": gradients}],
    )
    joined.ops.extend(others[first:])
    del block.ops[:]
    block.ops.extend(joined.ops)


def _fills_with_ones(op: Any) -> bool:
    return any(each.name == "value" and decode(each).value == 1 for each in op.attrs)


class _TrainingReader(program_desc.Reader):
    structural = (*program_desc.STRUCTURAL_OPS, "gradient", *_UPDATES)

    def __init__(self, program: Any, with_gradient: set[str]) -> None:
        super().__init__(program)
        self._with_gradient, self.has_lod = with_gradient, False
        self._keys: list[tuple[Value, ...]] = []
        vars(self).update({f"_{name}": self._update for name in _UPDATES})

    def read_training(self) -> TrainingProgram:
        scope, variables = Scope(), self.variables[0]
        state = self.parameters(scope)
        written = {name for op in self.program.blocks[0].ops for name in pruning.names_in(op.outputs)}
        read = {name for block in self.program.blocks for op in block.ops for name in pruning.names_in(op.inputs)}
        feeds = {
            name: Value()
            for name, each in variables.items()
            if each.need_check_feed or (name in read and name not in written and not each.persistable)
            if each.type.HasField("dense_tensor")
        }
        self.open_blocks.append(0)
        for name, value in feeds.items():
            if variables[name].type.dense_tensor.lod_level:
                raise Unimplemented(f"input {name!r} has a LoD, and a training program cannot take one")
            self._write(scope, name, value, None)
        self._block(0, scope)
        if self.unsupported:
            raise Unimplemented(f"unsupported ops: {', '.join(sorted(self.unsupported))}")
        last = {name: found for name in variables if (found := scope.read(self._find(name)[0]))}
        graph = Graph((), tuple(scope.nodes), ())
        infos = self.infos(graph, state)
        return TrainingProgram(
            graph,
            list(feeds.values()),
            {name: (value, infos[name]) for name, value in state.items()},
            {name: last[name] for name, value in state.items() if last.get(name, value) is not value},
            self._keys,
            {name: value for name, value in last.items() if name not in state and value.type},
            [name for name in state if name.startswith("@")],
        )

    def _feed(self, *args: Any) -> None:
        """Inputs are known by their variables."""

    def _attributes(self, op: Any, row: Row, scope: Scope) -> dict[str, Any]:
        is_test = any(each.name == "is_test" and decode(each).value for each in op.attrs)
        return super()._attributes(op, row, scope) | {"is_test": is_test}

    def _table_op(self, op: Any, row: Row, inputs: Any, outputs: Any, scope: Scope, origin: str) -> None:
        start = len(scope.nodes)
        super()._table_op(op, row, inputs, outputs, scope, origin)
        for number, node in enumerate(scope.nodes[start:], start):
            if node.op == "rnn" and node.args["dropout_prob"] and not node.args["is_test"]:
                raise NotImplementedError("dropout")
            if node.op == "dropout" and not node.args["is_test"]:
                scope.nodes[number] = self._drawing(node, scope)
        # Gradients stop at an op if nothing in the file takes those of its results further.
        names = [name for group in outputs.values() for name in group]
        for name in names if self._with_gradient and self._with_gradient.isdisjoint(names) else ():
            key, variable = self._find(name)
            if (
                (value := scope.read(key))
                and value.type
                and value.type.dtype.kind not in "biu"
                and not variable.persistable
            ):
                self._write(scope, name, scope.emit("share_data", {"x": value}, origin)[0], None)

    def _drawing(self, node: Node, scope: Scope) -> Node:
        if scope.parent or node.args["fix_seed"]:
            raise NotImplementedError("a fixed seed, or inside control flow")
        self._keys.append(key := (Value("key0", _WORD), Value("key1", _WORD)))
        mode = node.args["mode"].replace("downgrade", "downscale")
        args = {"x": node.args["x"], "key0": key[0], "key1": key[1], "p": node.args["p"], "mode": mode}
        return replace(node, op="_dropout", args=args | {"mask_shape": None}, outputs=node.outputs[:1])

    def _gradient(self, inputs: Any, outputs: Any, attributes: Any, scope: Scope, origin: str) -> None:
        loss, starts = (tuple(self._value(scope, name) for name in inputs.get(slot, ())) for slot in ("Loss", "X"))
        self._with_gradient.clear()  # What follows is not differentiated.
        results = tuple(Value() for _ in starts)
        args = {"outputs": loss, "inputs": starts, "seeds": (None,), "blocked": ()}
        scope.nodes.append(Node("gradient", args, results, origin=origin))
        for name, value in zip(outputs.get("Out", ()), results):
            self._write(scope, name, value, None)

    def _update(self, inputs: Any, outputs: Any, attributes: Any, scope: Scope, origin: str) -> None:
        update = _UPDATES[origin.split()[1]]
        slots, settings = ["Param", *update.state.split()], update.settings.split()
        for slot in inputs.keys() - {*slots, *settings, "Grad", "LearningRate"}:
            raise NotImplementedError(f"input {slot}")
        if attributes.get("lazy_mode"):
            raise NotImplementedError("lazy_mode")

        def emit(op: str, **args: object) -> Any:
            return scope.emit(op, args, origin)[0]

        def scaled(x: Value, factor: float) -> Any:
            return x if factor == 1 else emit("scale", x=x, scale=factor)

        def number(name: str) -> Any:
            if name[0].islower():
                return emit("full", shape=(), value=attributes[name], dtype=dtype)
            return emit("cast", x=emit("reshape", x=given[name], shape=()), dtype=dtype)

        given = {slot: self._value(scope, names[0]) for slot, names in inputs.items()}
        dtype = given["Param"].type.dtype  # type: ignore[union-attr]
        attributes = attributes | ({} if attributes.get("with_decay") else {"coeff": 0.0})
        grad = scaled(given["Grad"], attributes.get("rescale_grad", 1))
        if attributes.get("regularization_method") == "l2_decay":
            grad = emit("add", x=grad, y=scaled(given["Param"], attributes["regularization_coeff"]))
        rate = number("LearningRate") if "LearningRate" in given else emit("full", shape=(), value=1.0, dtype=dtype)
        numbers = (scaled(rate, attributes.get("lr_ratio", 1)), *map(number, settings))
        state, results = tuple(given[slot] for slot in slots[1:]), tuple(Value() for _ in slots)
        args = {"param": given["Param"], "grad": grad, "state": state, "settings": numbers}
        scope.nodes.append(Node(update.kernel, args | update.switches(attributes), (results,), origin=origin))
        new = dict(zip(slots, results))
        for slot, beta in ("Beta1Pow", "beta1"), ("Beta2Pow", "beta2"):
            if f"{slot}Out" in outputs and not attributes.get("use_global_beta_pow"):
                new[slot] = scaled(given[slot], attributes[beta])
        for slot, value in new.items():
            self._write(scope, inputs[slot][0], value, None)
