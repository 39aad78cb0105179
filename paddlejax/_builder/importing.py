"""A saved program as part of the graph that is being built, or run on the Predictor's path while it is unchanged."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from paddlejax._builder.block import active_block
from paddlejax._core.errors import InvalidArgument, Unimplemented
from paddlejax._core.graph import Node, TensorType, Value, substitute
from paddlejax._eager.lazy import LazyArray
from paddlejax._eager.parameter import Parameter
from paddlejax._eager.symbols import Symbol
from paddlejax._eager.tensor import Tensor, wrap
from paddlejax._engine import passes
from paddlejax._formats import loading
from paddlejax._formats.result_types import derived_types
from paddlejax._formats.saved import SavedProgram
from paddlejax.inference._loaded import LoadedProgram

_STATISTICS = ("mean", "variance")


class Imported:
    """A file's program, with a tensor for each of its parameters."""

    def __init__(self, saved: SavedProgram, title: str) -> None:
        self.saved, self.title, self.tuned = saved, title, LoadedProgram(saved, title, repeatable=True)
        self.lazy_arrays = {
            name: LazyArray.of(saved.graph.constants[value]).as_weight()
            for name, value in sorted(saved.parameters.items())
        }
        read = {node.args[name] for node in saved.graph.walk() if node.op == "batch_norm" for name in _STATISTICS}
        self.statistics = {name for name, value in saved.parameters.items() if value in read}

    def __deepcopy__(self, memo: Any) -> Imported:
        return self  # It never changes.

    def new_tensor(self, name: str) -> Tensor:
        lazy, info = self.lazy_arrays[name], self.saved.info_of(name, self.lazy_arrays[name].type[1])
        trainable = info.trainable and name not in self.statistics
        tensor = Parameter._holding(lazy, name, trainable) if info.is_parameter else wrap(lazy)
        tensor.name, tensor.persistable = name, True
        return tensor

    def is_unchanged(self, tensors: Mapping[str, Tensor]) -> bool:
        return all(tensors[name]._value() is lazy for name, lazy in self.lazy_arrays.items())

    def inline(self, feeds: Sequence[Tensor], state: Mapping[str, Tensor], training: bool = False) -> list[Tensor]:
        """Append the ops to the current block. With `training`, dropout draws and batch norm follows the batch."""
        block, graph = active_block(), passes.prune(self.saved.graph)
        tensors = dict(zip(self.saved.feeds, feeds)) | {v: state[name] for name, v in self.saved.parameters.items()}
        symbols = {value: block.operand(tensor) for value, tensor in tensors.items()}
        table = {value: symbol.value for value, symbol in symbols.items()}
        for lod in graph.inputs[len(feeds) :]:
            table[lod] = Value(lod.name)
            block.append("create_array", {"dtype": None}, [table[lod]])  # No levels.
        for node in graph.nodes:
            outputs = tuple(substitute(each, {v: Value(v.name, v.type) for v in node.results}) for each in node.outputs)
            own = replace(node.reading(table), outputs=outputs)
            table.update(zip(node.results, own.results))
            if not node.regions and not all(value.type for value in own.results):
                for value, kind in zip(own.results, derived_types(own)):
                    value.type = value.type or kind
            block.nodes.append(_for_training(own, node, tensors) if training else own)
            for value in self.saved.detached.intersection(node.results[:1]) if node.op != "share_data" else ():
                block.append("share_data", {"x": table[value]}, [stopped := Value(value.name, value.type)])
                table[value] = stopped
        needs_gradient = any(each.carries_gradient for each in symbols.values())
        results = []
        for name, output in zip(self.saved.output_names, graph.outputs):
            if output is None:
                raise Unimplemented(f"{self.title} never writes its output {name!r}")
            results.append(block.tensor(Symbol(table[output], block), needs_gradient))
            results[-1].name = name
        return results


def _for_training(node: Node, saved: Node, tensors: Mapping[Value, Tensor]) -> Node:
    block = active_block()
    if node.op == "dropout":
        high, low = (block.operand(each).value for each in block.draw())
        mode = "upscale_in_train" if node.args["mode"] == "upscale_in_train" else "downscale_in_infer"
        args: dict[str, Any] = {"x": node.args["x"], "key0": high, "key1": low, "p": node.args["p"], "mode": mode}
        return replace(node, op="_dropout", args=args | {"mask_shape": None}, outputs=node.outputs[:1])
    if node.op != "batch_norm" or not all(saved.args[name] in tensors for name in _STATISTICS):
        return node
    updated = []
    for tensor in (tensors[saved.args[name]] for name in _STATISTICS):
        updated.append(block.fresh("batch_norm", TensorType(tensor._dtype, tensor._shape)))
        tensor._store(updated[-1])
    outputs = (node.outputs[0], *[each.value for each in updated], *node.outputs[3:])
    return replace(node, args=node.args | {"is_test": False, "use_global_stats": False}, outputs=outputs)


def locate(prefix: Any, model: Any, params: Any) -> tuple[Any, Any]:
    """The program and the parameters, as `loading.load` takes them."""
    if prefix is None:
        if not isinstance(model, bytes):
            raise InvalidArgument("without a path, model_filename and params_filename must be the files' bytes")
        return model, params
    folder = Path(prefix) if Path(prefix).is_dir() else Path(prefix).parent
    found = Path(prefix) if model is None else folder / model
    if params is not None or not found.exists():
        try:
            found = loading.locate.find_model(found)
        except RuntimeError as error:
            raise InvalidArgument(getattr(error, "cause", error)) from None
    return found, params and folder / params
