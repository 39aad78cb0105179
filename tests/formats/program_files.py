"""Spells small programs in both formats by hand, so that tests of the readers don't rest on our writers."""

import itertools
import json
import math
import struct

import numpy as np

from paddlejax._formats import schema
from paddlejax.static.attributes import Attribute, AttrType, encode

CODES = {"bool": 0, "int32": 2, "int64": 3, "float32": 5, "float64": 6, "uint8": 20, "int8": 21, "int16": 1}
PIR_TYPES = {"bool": "bool", "int32": "i32", "int64": "i64", "float32": "f32", "float64": "f64"}
WEIGHTS = {"b": np.array([0.5, -1.0], "float32"), "w": np.arange(6, dtype="float32").reshape(3, 2)}
X = np.array([[1.0, 0.0, -1.0], [0.0, 1.0, 1.0]], "float32")
DENSE_OF_X = np.array([[0.0, 0.0], [13.0, 14.0]], "float32")  # 2 * relu(X @ w + b)


def record(array, shape=None, lod=()):
    """One tensor of a parameter file; `shape` lies about its size."""
    dims = array.shape if shape is None else shape
    descriptor = schema.TensorDesc(data_type=CODES[array.dtype.name], dims=dims).SerializeToString()
    levels = b"".join(struct.pack(f"<{len(level) + 1}Q", 8 * len(level), *level) for level in lod)
    return (
        struct.pack("<IQ", 0, len(lod)) + levels + struct.pack("<Ii", 0, len(descriptor)) + descriptor + array.tobytes()
    )


PARAMETERS = record(WEIGHTS["b"]) + record(WEIGHTS["w"])


class Legacy:
    """A ProgramDesc. Ops go into the block `self.block`."""

    def __init__(self):
        self.message = schema.ProgramDesc()
        self.block = self.message.blocks.add(idx=0, parent_idx=-1)
        self.columns = {"feed": itertools.count(), "fetch": itertools.count()}

    def var(self, name, shape=(), dtype="float32", kind=schema.DENSE_TENSOR, **flags):
        tensor = {"tensor": {"data_type": CODES[dtype], "dims": shape}}
        field = "dense_tensor" if kind == schema.DENSE_TENSOR else "tensor_array"
        self.block.vars.add(name=name, type={"type": kind, field: tensor}, **flags)

    def op(self, kind, /, outputs="Out", **arguments):
        """Capitalised keywords are slots, with names between spaces; the rest are values, or (type, value)."""
        op = self.block.ops.add(type=kind)
        for name, value in arguments.items():
            if name[0].isupper():
                (op.outputs if name in outputs.split() else op.inputs).add(parameter=name, arguments=value.split())
            else:
                plain = {bool: "BOOLEAN", int: "INT", float: "FLOAT", str: "STRING", list: "INTS"}.get(type(value))
                type_name, value = (plain, value) if plain else value
                op.attrs.append(encode(Attribute(name, AttrType[type_name], value)))

    def feed(self, name, shape, dtype="float32"):
        self.var(name, shape, dtype)
        self.op("feed", X="feed", Out=name, col=next(self.columns["feed"]))

    def constant(self, name, value, dtype="float32"):
        self.op("fill_constant", Out=name, shape=("LONGS", [1]), value=float(value), dtype=CODES[dtype])

    def enter(self, kind, **arguments):
        """Appends an op with a sub-block, and moves into that."""
        index = len(self.message.blocks)
        self.op(kind, sub_block=("BLOCK", index), **arguments)
        self.block = self.message.blocks.add(idx=index, parent_idx=self.block.idx)

    def leave(self):
        self.block = self.message.blocks[self.block.parent_idx]

    def fetch(self, *names):
        """The file's bytes."""
        for name in names:
            self.op("fetch", X=name, Out="fetch", col=next(self.columns["fetch"]))
        return self.message.SerializeToString()


def tensor(shape=(-1,), dtype="float32"):
    return {"#": "0.t_dtensor", "D": [{"#": f"0.t_{PIR_TYPES[dtype]}"}, list(shape), "NCHW", [], 0]}


def pir_attribute(value):
    if isinstance(value, dict):
        return value
    if isinstance(value, np.dtype):
        return {"#": "1.a_dtype", "D": value.name}
    if isinstance(value, tuple):
        return {"#": "1.a_intarray", "D": list(value)}
    if isinstance(value, list):
        return {"#": "0.a_array", "D": list(map(pir_attribute, value))}
    assert not isinstance(value, float) or math.isfinite(value)
    return {"#": {bool: "0.a_bool", int: "0.a_i32", float: "0.a_f32", str: "0.a_str"}[type(value)], "D": value}


class Pir:
    """A PIR program. Ops go into the list `self.ops`, and values are their ids."""

    def __init__(self, version=1):
        self.version, self.ops, self.ids = version, [], itertools.count(1)

    def op(self, kind, /, *operands, results=None, regions=None, **attributes):
        outputs = [{"%": next(self.ids), "TT": each} for each in ([tensor()] if results is None else results)]
        entries = [{"N": name, "AT": pir_attribute(value)} for name, value in attributes.items()]
        op = {"#": kind if "." in kind else f"1.{kind}", "I": [{"%": n} for n in operands], "O": outputs, "A": entries}
        self.ops.append(op | ({"regions": regions} if regions else {}))
        return outputs[0]["%"] if len(outputs) == 1 else [each["%"] for each in outputs]

    def feed(self, name, shape, dtype="float32"):
        return self.op("data", results=[tensor(shape, dtype)], name=name, shape=shape, dtype=np.dtype(dtype))

    def parameter(self, name, shape):
        self.ops.append({"#": "p", "A": [0, 1, 1, name], "O": {"%": next(self.ids), "TT": tensor(shape)}})
        return self.ops[-1]["O"]["%"]

    def constant(self, value, dtype="float32", shape=(1,)):
        return self.op("full", results=[tensor(shape, dtype)], shape=shape, value=value, dtype=np.dtype(dtype))

    def region(self, body, *types):
        """A region that yields what `body` returns for its arguments."""
        outer, self.ops = self.ops, []
        arguments = [{"#": -next(self.ids), "TT": each} for each in types]
        self.op("2.yield", *body(*(each["#"] for each in arguments)), results=[])
        inner, self.ops = self.ops, outer
        return {"#": "region", "blocks": [{"#": "block", "args": arguments, "ops": inner}]}

    def fetch(self, *values):
        """The file's bytes."""
        for column, value in enumerate(values):
            self.op("fetch", value, name=f"out{column}", col=column)
        header = {"magic": "pir", "version": self.version, "trainable": True}
        regions = [{"#": "region_0", "blocks": [{"#": "block_0", "args": [], "ops": self.ops}]}]
        return json.dumps({"base_code": header, "program": {"regions": regions}}).encode()


def legacy_dense(weight="w", activation="relu"):
    program = Legacy()
    program.feed("x", (-1, 3))
    program.var(weight, (3, 2), persistable=True)
    program.var("b", (2,), persistable=True)
    program.op("mul", X="x", Y=weight, Out="h", x_num_col_dims=1)
    program.op("elementwise_add", X="h", Y="b", Out="h", axis=1)
    program.op(activation, X="h", Out="h")
    program.op("scale", X="h", Out="y", scale=2.0, op_role=0)
    return program.fetch("y")


def pir_dense(weight="w", activation="relu", version=1):
    program = Pir(version)
    w, b, x = program.parameter(weight, (3, 2)), program.parameter("b", (2,)), program.feed("x", (-1, 3))
    h = program.op(activation, program.op("add", program.op("matmul", x, w, transpose_x=False), b))
    return program.fetch(program.op("scale", h, program.constant(2.0), bias=0.0, struct_name="/Net/"))


DENSE = {".pdmodel": legacy_dense, ".json": pir_dense}


def write(folder, files):
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)
    return folder
