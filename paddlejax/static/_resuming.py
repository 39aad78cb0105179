"""A Program's block as a `TrainingProgram`, and back."""

from __future__ import annotations

from typing import TYPE_CHECKING

from paddlejax._core.errors import Unimplemented
from paddlejax._eager.graph_mode import building
from paddlejax._eager.parameter import Parameter
from paddlejax._eager.random import next_key
from paddlejax._eager.symbols import StateSymbol, Symbol
from paddlejax._eager.tensor import wrap
from paddlejax._formats import training
from paddlejax._formats.saved import ParameterInfo

if TYPE_CHECKING:
    from paddlejax.static._program import ProgramBlock


def serialized(block: ProgramBlock) -> bytes:
    """A learning rate is saved as it is now, without its scheduler."""
    if block.initialisers:
        return training.write_refusal("a startup program calls Python")
    written = {str(name): block.exported(each) for name, each in block.written.items()}
    variables = {each.name: block.value(each._lazy) for each in block.variables if type(each._lazy) is Symbol}
    graph, state = block.graph((), ()), {}
    with building(None):
        for values, give in block.sources.items():
            if give is not next_key:
                graph.constants.update(zip(values, [each.numpy() for each in give()]))  # type: ignore[attr-defined]
    for name, each in block.persistables().items():
        is_parameter = isinstance(each, Parameter)
        value = block.captures[name][1] if name in block.captures else each._lazy.value
        state[name] = value, ParameterInfo("", is_parameter, is_parameter and not each.stop_gradient)
    feeds = [each._lazy.value for each in block.feeds.values()]
    keys = [values for values, give in block.sources.items() if give is next_key]
    try:
        return training.write_training_graph(
            training.TrainingProgram(graph, feeds, state, written, keys, variables, block.counters)
        )
    except Unimplemented as error:
        return training.write_refusal(error.cause)


def restore(block: ProgramBlock, saved: training.TrainingProgram) -> None:
    """Fill an empty block."""
    block.constants.update(saved.graph.constants)
    block.sources.update(dict.fromkeys(saved.keys, next_key))
    block.counters = list(saved.counters)
    block.feeds = {value.name: block.tensor(Symbol(value, block)) for value in saved.feeds}
    for name, (value, info) in saved.state.items():
        lazy = StateSymbol(value)
        tensor = Parameter._holding(lazy, name, info.trainable) if info.is_parameter else wrap(lazy)
        tensor.name, tensor.persistable = name, True
        block.state[name], block.captures[name], block._bound[name] = tensor, (tensor, value), Symbol(value, block)
    for name, value in saved.variables.items():
        if name not in block.feeds:
            block.tensor(Symbol(value, block, block.constants.get(value))).name = name
    for node in saved.graph.nodes:
        if node.op == "gradient":
            block.forward = block.forward or block.copy()
        block.nodes.append(node)
    for name, value in saved.written.items():
        block.bind(block.state[name], Symbol(value, block))
