"""Small saved programs for the tests of the ways in, and a way to run another Python."""

import subprocess
import sys

import numpy as np

from paddlejax._core.graph import Graph, TensorType, Value
from paddlejax._formats.saved import SavedProgram
from paddlejax._formats.saving import save
from paddlejax._formats.schema import ProgramDesc
from paddlejax._formats.scopes import Scope
from paddlejax.static import attributes

WEIGHT = np.arange(6, dtype="float32").reshape(3, 2) - 2


def save_linear(prefix, weight=WEIGHT, format="pdmodel", shape=(-1, 3)):
    """A program of `x` and `shift` that gives `y = x @ weight + shift` and `positive = relu(y)`."""
    shapes = {"x": shape, "shift": (2,), "w": weight.shape}
    x, shift, w = (Value(name, TensorType(weight.dtype, shape)) for name, shape in shapes.items())
    scope = Scope()
    (product,) = scope.emit("matmul", {"x": x, "y": w}, "matmul")
    (y,) = scope.emit("add", {"x": product, "y": shift}, "add")
    (positive,) = scope.emit("relu", {"x": y}, "relu")
    graph = Graph((x, shift), tuple(scope.nodes), (y, positive), {w: weight})
    return save(SavedProgram(graph, ["y", "positive"], {"w": w}), prefix, format)


def save_sequence_sum(path):
    """A legacy program that sums each sequence of `x` into `sums`, and gives `relu(x)` with its LoD as `kept`."""
    program = ProgramDesc()
    block = program.blocks.add(idx=0, parent_idx=-1)
    for name in ("x", "sums", "kept"):
        variable = block.vars.add(name=name)
        variable.type.type = 7
        variable.type.dense_tensor.lod_level = int(name != "sums")
        variable.type.dense_tensor.tensor.data_type = 5
        variable.type.dense_tensor.tensor.dims.extend([-1, 1])
    for kind, source, target, attrs in [
        ("feed", "feed", "x", [("col", attributes.AttrType.INT, 0)]),
        ("sequence_pool", "x", "sums", [("pooltype", attributes.AttrType.STRING, "SUM")]),
        ("relu", "x", "kept", []),
        ("fetch", "sums", "fetch", [("col", attributes.AttrType.INT, 0)]),
        ("fetch", "kept", "fetch", [("col", attributes.AttrType.INT, 1)]),
    ]:
        op = block.ops.add(type=kind, attrs=[attributes.encode(attributes.Attribute(*each)) for each in attrs])
        op.inputs.add(parameter="X", arguments=[source])
        op.outputs.add(parameter="Out", arguments=[target])
    path.write_bytes(program.SerializeToString())
    return path


def python(*args, **options):
    return subprocess.run([sys.executable, *map(str, args)], capture_output=True, text=True, timeout=300, **options)
