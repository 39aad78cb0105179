"""The program, inputs and answers of a case."""

import gzip
import json
from pathlib import Path

import numpy as np
from op_notation import Legacy, Sequences, Variable

import paddlejax
from paddlejax._core.dtypes import SPELLING_OF
from paddlejax._formats import schema
from paddlejax._formats.attributes import Attribute, AttrType, encode

ANSWERS = {
    name: answer
    for path in Path(__file__).parent.glob("answers/*.json.gz")
    for name, answer in json.loads(gzip.decompress(path.read_bytes())).items()
}
_KINDS = {bool: "BOOLEAN", int: "INT", float: "FLOAT", str: "STRING"}


class Builder:
    def __init__(self, case):
        self.program = schema.ProgramDesc()
        self.block = self.program.blocks.add(idx=0, parent_idx=-1)
        self.feeds = []
        for column, name in enumerate(self.append(case)):
            self.op("fetch", {"X": [name]}, {"Out": ["fetch"]}, {"col": column})

    def variable(self, kind=schema.DENSE_TENSOR, **declaration):
        return self.block.vars.add(name=f"v{len(self.block.vars)}", type={"type": kind, **declaration}).name

    def tensor(self, given):
        if isinstance(given, Legacy):
            return self.append(given)[0]
        array, lod = given if isinstance(given, Sequences) else (given, [])
        described = {"data_type": SPELLING_OF[array.dtype].code, "dims": (-1, *array.shape[1:]) if lod else array.shape}
        name = self.variable(dense_tensor={"tensor": described, "lod_level": len(lod)})
        self.op("feed", {"X": ["feed"]}, {"Out": [name]}, {"col": len(self.feeds)})
        self.feeds.append(paddlejax.LoDArray(array, lod) if lod else array)
        return name

    def attribute(self, name, value):
        if isinstance(value, Variable):
            return Attribute(name, AttrType.VAR, self.tensor(value.array))
        kind = _KINDS[type(value[0])] + "S" if isinstance(value, list) else _KINDS[type(value)]
        return Attribute(name, AttrType[kind], value)

    def op(self, kind, inputs, outputs, attributes):
        attrs = [encode(self.attribute(*each)) for each in attributes.items()]
        inputs, outputs = ([{"parameter": k, "arguments": v} for k, v in each.items()] for each in (inputs, outputs))
        self.block.ops.add(type=kind, inputs=inputs, outputs=outputs, attrs=attrs)

    def append(self, case):
        inputs = {slot: list(map(self.tensor, given)) for slot, given in case.inputs.items()}
        kind = schema.TENSOR_ARRAY if case.is_array else schema.DENSE_TENSOR
        outputs = {slot: [self.variable(kind) for _ in range(count)] for slot, count in case.outputs.items()}
        self.op(case.op, inputs, outputs, case.attributes)
        return [name for names in outputs.values() for name in names]


def build(case):
    """The bytes of a legacy case's program, and its inputs."""
    builder = Builder(case)
    return builder.program.SerializeToString(), builder.feeds


def run(case):
    data, feeds = build(case)
    return paddlejax.load_program(data)(*feeds)


def program_and_feeds(case):
    assert case.formula or case.name in ANSWERS, "this case has no answer; run tools/record_ops.py"
    return build(case) if isinstance(case, Legacy) else (ANSWERS[case.name]["program"].encode(), case.feeds())


def answers(case, feeds):
    if case.formula:
        return [paddlejax.LoDArray(case.formula(*feeds), [])]
    outputs = ANSWERS[case.name]["outputs"]
    return [
        paddlejax.LoDArray(np.array(each["values"], each["dtype"]).reshape(each["shape"]), each["lod"])
        for each in outputs
    ]
