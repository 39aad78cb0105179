"""The writers. `tools/check_writers.py` has real Paddle run what they save."""

import json

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from program_files import DENSE_OF_X, PARAMETERS, X, pir_dense

from paddlejax import load_program
from paddlejax._core.graph import Graph, TensorType, Value
from paddlejax._formats import loading, saving, schema
from paddlejax._formats.saved import SavedProgram
from paddlejax._formats.scopes import Scope
from paddlejax.errors import Unimplemented

both_formats = pytest.mark.parametrize("format", ["pdmodel", "json"])
INT64 = np.dtype("int64")


def program(build):
    """What `build(op, x)` returns for an input of type float32[-1, 3]; no other value has a type."""
    scope, x = Scope(), Value("x", TensorType(np.dtype("float32"), (-1, 3)))
    outputs = build(lambda name, **args: scope.emit(name, args, name, count=3)[0], x)
    return SavedProgram(Graph((x,), tuple(scope.nodes), tuple(outputs)), [f"y{n}" for n in range(len(outputs))], {})


@both_formats
def test_a_loaded_program_is_saved_with_its_names_and_parameters(tmp_path, format):
    run = load_program(saving.save(loading.load(pir_dense(), PARAMETERS), tmp_path / "new" / "m", format))
    assert_array_equal(run(x=X), DENSE_OF_X, strict=True)
    assert (list(run.params), run.outputs[0].name) == (["b", "w"], "out0")
    assert (tmp_path / "new" / "m.pdiparams").read_bytes() == PARAMETERS


@both_formats
def test_lists_literals_and_repeated_outputs_with_derived_types(tmp_path, format):
    def build(op, x):
        a, _, c = op("split_with_num", x=x, num=3, axis=1)
        joined = op("concat", x=(c, op("scale", x=a, scale=2.0)), axis=1)
        low = op("full", shape=(2,), value=-np.inf)
        return joined, joined, x, low, op("assign_value", shape=(2,), dtype=INT64, values=(4, 5))

    run = load_program(saving.save(program(build), tmp_path / "m", format))
    assert [each.tolist() for each in run(X)] == [[[-1, 2], [1, 0]]] * 2 + [X.tolist(), [-np.inf] * 2, [4, 5]]
    assert [(each.name, each.shape) for each in run.outputs] == [
        ("y0", (-1, 2)),
        ("y1", (-1, 2)),
        ("y2", (-1, 3)),
        ("y3", (2,)),
        ("y4", (2,)),
    ]
    assert run.outputs[-1].dtype == INT64


@both_formats
def test_a_list_attribute_may_mix_tensors_and_numbers(tmp_path, format):
    def build(op, x):
        columns = op("slice", input=op("shape", input=x), axes=(0,), starts=(1,), ends=(2,))
        out = op("reshape", x=x, shape=(columns, -1))
        out.type = TensorType(np.dtype("float32"), (-1, -1))
        return [out]

    assert_array_equal(load_program(saving.save(program(build), tmp_path / "m", format))(X), X.reshape(3, 2))


def test_a_program_desc_has_what_paddles_predictor_insists_on(tmp_path):
    saved = program(lambda op, x: [op("cast", x=op("matmul", x=x, y=op("full", shape=(3,), value=1)), dtype=INT64)])
    (block,) = schema.ProgramDesc.FromString(saving.save(saved, tmp_path / "m").read_bytes()).blocks
    attributes = {op.type: {each.name: each.i for each in op.attrs} for op in block.ops}
    assert attributes["matmul_v2"].keys() == {"trans_x", "trans_y"}
    assert attributes["cast"] == {"in_dtype": 5, "out_dtype": 3, "use_mkldnn": 0}
    used = {name for op in block.ops for slot in (*op.inputs, *op.outputs) for name in slot.arguments}
    assert used == {each.name for each in block.vars}


def test_pir_has_version_1_widths_and_mutable_attributes_as_operands(tmp_path):
    saved = program(lambda op, x: [op("reshape", x=op("leaky_relu", x=x), shape=(-1,))])
    document = json.loads(saving.save(saved, tmp_path / "m", "json").read_bytes())
    ops = {op["#"]: op for op in document["program"]["regions"][0]["blocks"][0]["ops"]}
    assert document["base_code"]["version"] == 1
    assert ops["1.leaky_relu"]["A"] == [{"N": "negative_slope", "AT": {"#": "0.a_f32", "D": 0.02}}]
    assert (ops["1.reshape"]["A"], ops["1.reshape"]["I"][1]["%"]) == ([], ops["1.full_int_array"]["O"][0]["%"])


@pytest.mark.parametrize(
    "saved, format, cause",
    [
        (lambda: program(lambda op, x: [op("nonzero", condition=x)]), "json", "op nonzero .* depends on data"),
        (lambda: program(lambda op, x: [op("dropout", x=x, is_test=False)]), "pdmodel", "op dropout .* this form"),
        (lambda: program(lambda op, x: [op("full", shape=(), value=2**60 + 1, dtype=INT64)]), "json", "would round"),
    ],
)
def test_what_cannot_be_spelled_is_refused_by_name(tmp_path, saved, format, cause):
    with pytest.raises(Unimplemented, match=cause):
        saving.save(saved(), tmp_path / "m", format)
    assert not list(tmp_path.iterdir())


@both_formats
def test_a_failure_leaves_the_old_files_whole(tmp_path, monkeypatch, format):
    def fail(file, array):
        file.write(b"half")
        raise OSError("no space left")

    saving.save(loading.load(pir_dense(), PARAMETERS), tmp_path / "m", format)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    monkeypatch.setattr(saving, "write_tensor", fail)
    with pytest.raises(OSError, match="no space"):
        saving.save(loading.load(pir_dense(activation="tanh"), PARAMETERS), tmp_path / "m", format)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_pir_spells_out_an_unset_dtype(tmp_path):
    saved = program(lambda op, x: [op("sum", x=x)])
    ops = json.loads(saving.save(saved, tmp_path / "m", "json").read_bytes())["program"]["regions"][0]["blocks"][0][
        "ops"
    ]
    written = {op["#"]: entry["AT"]["D"] for op in ops for entry in op["A"] if entry["N"] == "dtype"}
    assert written["1.sum"] == "float32"


def test_a_program_desc_has_the_flags_and_slots_without_which_paddle_fails(tmp_path):
    def build(op, x):
        part = op("strided_slice", x=x, axes=(1,), starts=(0,), ends=(3,), strides=(2,))
        return [op("lrn", x=op("unsqueeze", x=part, axis=(2, 3)))]

    (block,) = schema.ProgramDesc.FromString(saving.save(program(build), tmp_path / "m").read_bytes()).blocks
    ops = {op.type: op for op in block.ops}
    assert [each.ints for each in ops["strided_slice"].attrs if each.name == "infer_flags"] == [[-1]]
    assert [slot.parameter for slot in ops["lrn"].outputs] == ["Out", "MidOut"]
