"""A program with its backward pass and its updates, and the file in which our `static.save` keeps one.

Paddle's formats have an op for each gradient, where a Graph has one node for all. So that file is the Graph as JSON.
"""

from __future__ import annotations

import base64
import json
import re
from dataclasses import astuple, dataclass
from typing import Any

import numpy as np

from paddlejax._core.dtypes import BY_NAME
from paddlejax._core.errors import InvalidArgument, Unimplemented
from paddlejax._core.graph import Graph, Node, TensorType, Value
from paddlejax._formats.saved import ParameterInfo
from paddlejax.ops.registry import OPS

_VERSION = 1


@dataclass
class TrainingProgram:
    graph: Graph  # Without ends: it reads `feeds`, `state` and `keys`.
    feeds: list[Value]
    state: dict[str, tuple[Value, ParameterInfo]]  # The persistable variables, as a run finds them.
    written: dict[str, Value]  # As it leaves them.
    keys: list[tuple[Value, ...]]  # The two words of each random key that a run draws.
    variables: dict[str, Value]  # Those that can be fetched.
    counters: list[str]  # State that counts runs, but not those of a clone for testing.


def write_training_graph(program: TrainingProgram) -> bytes:
    """Raises Unimplemented for a program that calls Python."""
    numbers: dict[Value, int] = {}

    def encoded(item: object) -> object:
        match item:
            case Value():
                return {"value": numbers.setdefault(item, len(numbers))}
            case np.ndarray() | np.generic():
                elements = base64.b64encode(item.tobytes()).decode()
                return {"array" if isinstance(item, np.ndarray) else "number": [item.dtype.name, item.shape, elements]}
            case None | bool() | int() | float() | str():
                return item
            case tuple():
                return list(map(encoded, item))
            case list():
                return {"list": encoded(tuple(item))}
            case dict():
                return {"dict": encoded(tuple(item.items()))}
            case complex():
                return {"complex": [item.real, item.imag]}
            case np.dtype():
                return {"dtype": item.name}
            case ParameterInfo():
                return {"info": astuple(item)}
            case Graph():
                return {"graph": encoded((item.inputs, item.nodes, item.outputs, dict(item.constants)))}
            case Node() if not any(map(callable, item.args.values())):
                origin = re.sub(r" at .*[/\\]", " at ", item.origin)  # The user's folders are not for others to see.
                return {"node": encoded((item.op, item.args, item.outputs, item.regions, origin))}
        raise Unimplemented(f"{item.origin} calls Python" if isinstance(item, Node) else f"it holds a {type(item)}")

    fields = encoded(tuple(vars(program).values()))
    values = [[each.name, each.type and [each.type.dtype.name, each.type.shape]] for each in numbers]
    return _file(values=values, fields=fields)


def write_refusal(cause: str) -> bytes:
    """Stands in for a program that no file can hold, and tells whoever reads it why."""
    return _file(refusal=cause)


def _file(**content: object) -> bytes:
    return json.dumps({"paddlejax_program": _VERSION, **content}, separators=(",", ":")).encode()


def read_training_graph(data: bytes) -> TrainingProgram:
    try:
        content = json.loads(data)
        if (version := content["paddlejax_program"]) != _VERSION:
            raise Unimplemented(f"it is of version {version}, which a later paddlejax wrote")
        if "refusal" in content:
            raise Unimplemented(f"the ops could not be saved, since {content['refusal']}; build the program again")
        values = [Value(name, x and TensorType(BY_NAME[x[0]], tuple(x[1]))) for name, x in content["values"]]
        return TrainingProgram(*_decoded(content["fields"], values))
    except (AttributeError, LookupError, RecursionError, TypeError, ValueError) as error:
        raise InvalidArgument(f"the program is truncated or damaged: {error}") from None


def _decoded(item: Any, values: list[Value]) -> Any:
    if isinstance(item, list):
        return tuple([_decoded(each, values) for each in item])
    if not isinstance(item, dict):
        return item
    ((kind, content),) = item.items()
    return values[content] if kind == "value" else _READERS[kind](_decoded(content, values))


def _array(content: tuple[str, tuple[int, ...], str]) -> np.ndarray:
    return np.frombuffer(base64.b64decode(content[2]), BY_NAME[content[0]]).reshape(content[1])


def _node(content: tuple[Any, ...]) -> Node:
    if content[0] not in OPS and content[0] not in ("if", "while", "gradient"):
        raise Unimplemented(f"unsupported ops: {content[0]}")
    return Node(*content)


_READERS: dict[str, Any] = {
    "array": _array,
    "number": lambda content: _array(content)[()],
    "list": list,
    "dict": dict,
    "complex": lambda content: complex(*content),
    "dtype": BY_NAME.__getitem__,
    "info": lambda content: ParameterInfo(*content),
    "graph": lambda content: Graph(*content),
    "node": _node,
}
