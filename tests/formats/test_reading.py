"""Programs of each format and age, found by each way of naming them, give the right values."""

import json
import time

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from program_files import (
    DENSE,
    DENSE_OF_X,
    PARAMETERS,
    WEIGHTS,
    Legacy,
    Pir,
    X,
    legacy_dense,
    pir_dense,
    record,
    tensor,
    write,
)

from paddlejax import load_program
from paddlejax._formats import limits, loading, schema
from paddlejax.errors import InvalidArgument, NotFound
from paddlejax.static.attributes import Scalar

LEGACY, PIR = legacy_dense(), pir_dense()
PER_VARIABLE = {name: record(array) for name, array in WEIGHTS.items()}
CONFIG = {"config.json": b'{"hidden_size": 768}', "._m.json": b"\0\5\26\7", "m.pdiparams.info": b"\x80\x02}."}
PIR_REORDERED = json.dumps(dict(reversed(json.loads(PIR).items()))).encode()


def floats(*values):
    return np.array(values, "float32")


@pytest.mark.parametrize(
    "files, names",
    [
        ({"m.pdmodel": LEGACY, "m.pdiparams": PARAMETERS, **CONFIG}, ". m m.pdmodel m.pdiparams"),
        ({"m.json": PIR, "m.pdiparams": PARAMETERS, **CONFIG}, ". m m.json m.pdiparams"),
        ({"m.json": PIR, "m.pdmodel": LEGACY, "m.pdiparams": PARAMETERS}, ". m"),
        ({"v1.2.json": PIR, "v1.2.pdiparams": PARAMETERS}, ". v1.2 v1.2.pdiparams"),
        ({"m.json": PIR, "m.pdiparams": PARAMETERS, "m/log.txt": b""}, "m"),
        ({"m.pdmodel": PIR, "m.pdiparams": PARAMETERS, "n.json": LEGACY, "n.pdiparams": PARAMETERS}, "m n"),
        ({"__model__": LEGACY, **PER_VARIABLE}, ". __model__"),
        ({"__model__.json": PIR, **PER_VARIABLE}, ". __model__ __model__.json"),
        ({"net.json": PIR_REORDERED, **PER_VARIABLE}, ". net"),
        ({"__model__": LEGACY, "__params__": PARAMETERS}, ". __model__ __params__"),
        ({"model": LEGACY, "params": PARAMETERS}, ". model params"),
        ({"__model__": legacy_dense("fc/w"), "b": PER_VARIABLE["b"], "fc/w": PER_VARIABLE["w"]}, "."),
    ],
)
def test_every_way_to_name_a_model(tmp_path, files, names):
    write(tmp_path, files)
    for name in names.split():
        assert_array_equal(load_program(tmp_path / name)(X), DENSE_OF_X, strict=True)


@pytest.mark.parametrize("model", [LEGACY, PIR])
def test_bytes_and_files_mix(tmp_path, model):
    write(tmp_path, {"graph": model, "numbers": PARAMETERS})
    for program in (model, str(tmp_path / "graph")):
        for parameters in (PARAMETERS, tmp_path / "numbers"):
            assert_array_equal(load_program(program, parameters)(X), DENSE_OF_X)
    with pytest.raises(InvalidArgument, match="has 2 parameters"):
        load_program(model)


@pytest.mark.parametrize(
    "asked, present", [("m.pdmodel", "m.json"), ("m.json", "m.pdmodel"), ("__model__.json", "__model__")]
)
@pytest.mark.parametrize("params", [None, PARAMETERS])
def test_the_other_format_is_pointed_out(tmp_path, asked, present, params):
    write(tmp_path, {present: PIR})
    with pytest.raises(NotFound, match=f"{asked}: the file does not exist, but {present} lies beside it"):
        load_program(tmp_path / asked, params)


def test_a_folder_must_hold_one_program(tmp_path):
    with pytest.raises(NotFound, match="holds no saved program"):
        load_program(write(tmp_path, CONFIG))
    with pytest.raises(InvalidArgument, match=r"several programs.*a\.json.*b\.pdmodel"):
        load_program(write(tmp_path, {"a.json": PIR, "b.pdmodel": LEGACY}))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
def test_json_as_editors_save_it(encoding):
    text = json.dumps(json.loads(pir_dense("权重")), indent=2, ensure_ascii=False).replace("\n", "\r\n")
    assert_array_equal(load_program(text.encode(encoding), PARAMETERS)(X), DENSE_OF_X)


@pytest.mark.parametrize("version, width", [(1, "f32"), (2, "f32"), (3, "f32"), (4, "f64")])
def test_pir_versions_and_outputs_that_later_ones_dropped(version, width):
    program = Pir(version)
    x = program.op("leaky_relu", program.feed("x", (2, 3)), negative_slope={"#": f"0.a_{width}", "D": 0.5})
    shape = program.op("full_int_array", results=[tensor((1,), "int64")], value=[-1], dtype=np.dtype("int64"))
    out, _ = program.op("reshape", x, shape, results=[tensor(), tensor((0, 2, 3))])
    data = program.fetch(out)
    assert loading.read_program(data).version == str(version)
    assert_array_equal(load_program(data)(X), floats(1, 0, -0.5, 0, 1, 1), strict=True)


def test_pir_non_finite_floats():
    program = Pir()
    values = [program.constant({"#": "0.a_f64", "VD": text}) for text in ("INF", "-INF", "NaN", "NAN")]
    assert_array_equal(np.concatenate(load_program(program.fetch(*values))()), [np.inf, -np.inf, np.nan, np.nan])


def test_a_tied_weight_is_stored_once():
    program = Pir()
    product = program.op("multiply", program.parameter("b", (2,)), program.parameter("b", (2,)))
    assert_array_equal(load_program(program.fetch(product), PER_VARIABLE["b"])(), floats(0.25, 1))


def test_parameters_that_paddle_accepts_although_their_declaration_differs():
    program = Legacy()
    program.var("a_dropout_state", (0,), "uint8", persistable=True)
    program.var("b_scalar", (1,), persistable=True)
    program.var("c_with_lod", (-1,), persistable=True)
    program.op("elementwise_mul", X="c_with_lod", Y="b_scalar", Out="y")
    stored = record(floats(0, 0)) + record(np.array(3, "float32")) + record(floats(1, 2), lod=[(0, 1, 2)])
    assert_array_equal(load_program(program.fetch("y"), stored)(), floats(3, 6))


def test_inputs_and_outputs_go_by_col():
    program = Legacy()
    program.columns = {"feed": iter([1, 0]), "fetch": iter([1, 0])}
    program.feed("second", (1,))
    program.feed("first", (1,))
    program.op("elementwise_sub", X="first", Y="second", Out="difference")
    assert_array_equal(load_program(program.fetch("difference", "first"))(floats(5), floats(2)), [[5], [3]])


def test_legacy_if(engine):
    program = Legacy()
    program.feed("x", (2,))
    program.feed("flag", (1,), "bool")
    program.op("logical_not", X="flag", Out="unless")
    for cond, name, factor in [("flag", "doubled", 2.0), ("unless", "negated", -1.0)]:
        program.enter("conditional_block", Cond=cond, Input="x", Out=name, is_scalar_condition=True)
        program.op("scale", X="x", Out=name, scale=factor)
        program.leave()
    program.op("cast", X="flag", Out="mask", in_dtype=0, out_dtype=2)
    program.op("select_input", X="negated doubled", Mask="mask", Out="y")
    run = load_program(program.fetch("y"))
    assert [run(floats(1, 2), np.array([flag])).tolist() for flag in (True, False)] == [[2, 4], [-1, -2]]


def test_legacy_while_fills_a_tensor_array(engine):
    program = Legacy()
    program.feed("x", (1,))
    program.feed("n", (1,), "int64")
    program.var("powers", kind=schema.TENSOR_ARRAY)
    program.constant("i", 0, "int64")
    program.op("less_than", X="i", Y="n", Out="more")
    program.enter("while", Condition="more", X="x i n", Out="x i more powers")
    program.var("square", (1,))
    program.op("write_to_array", X="x", I="i", Out="powers")
    program.op("square", X="x", Out="square")
    program.op("assign", X="square", Out="x")
    program.op("increment", X="i", Out="i", step=1.0)
    program.op("less_than", X="i", Y="n", Out="more")
    program.leave()
    program.op("tensor_array_to_tensor", X="powers", Out="y", axis=0)
    program.op("lod_array_length", X="powers", Out="length")
    results = load_program(program.fetch("y", "length", "x"))(floats(2), np.array([3]))
    assert [each.tolist() for each in results] == [[2, 4, 16], [3], [256]]


def test_pir_if(engine):
    program = Pir()
    x, flag = program.feed("x", (2,)), program.feed("flag", (), "bool")
    regions = [program.region(lambda: [program.op("square", x)]), program.region(lambda: [x])]
    run = load_program(program.fetch(program.op("if", flag, regions=regions)))
    assert [run(floats(2, 3), np.array(flag)).tolist() for flag in (True, False)] == [[4, 9], [2, 3]]


def test_pir_while_writes_in_place_to_an_outer_array(engine):
    program, index, flag = Pir(), tensor((1,), "int64"), tensor((1,), "bool")
    listed = {"#": "1.t_dense_tensor_array", "D": [{"#": "0.t_f32"}, [], "NCHW"]}
    x, n, zero = program.feed("x", (1,)), program.feed("n", (1,), "int64"), program.constant(0.0, "int64")
    powers = program.op("create_array", results=[listed], dtype=np.dtype("float32"))

    def body(i, x):
        program.op("array_write_", powers, x, i, results=[listed])
        i = program.op("increment", i, results=[index], value=1.0)
        return program.op("less_than", i, n, results=[flag]), i, program.op("square", x)

    first = program.op("less_than", zero, n, results=[flag])
    _, last = program.op(
        "while", first, zero, x, results=[index, tensor()], regions=[program.region(body, index, tensor())]
    )
    joined, _ = program.op("array_to_tensor", powers, results=[tensor(), tensor(dtype="int32")], axis=0)
    results = load_program(program.fetch(joined, last))(floats(2), np.array([3]))
    assert [each.tolist() for each in results] == [[2, 4, 16], [256]]


def test_control_flow_runs_at_the_deepest_nesting_allowed(engine):
    program = Pir()
    x, flag = program.feed("x", (1,)), program.feed("flag", (), "bool")

    def nest(depth):
        if not depth:
            return [program.op("square", x)]
        return [program.op("if", flag, regions=[program.region(lambda: nest(depth - 1)), program.region(lambda: [x])])]

    assert load_program(program.fetch(*nest(limits.MAX_DEPTH)))(floats(3), np.array(True)).tolist() == [9]


@pytest.mark.parametrize(
    "declared, joiner, expected", [((1,), "concat", [2, 2]), ((1,), "stack", [[2], [2]]), ((), "stack", [2, 2])]
)
def test_results_keep_the_rank_that_their_release_gave_them(engine, declared, joiner, expected):
    program = Legacy()
    program.feed("x", (2,))
    program.var("first", declared)
    program.var("total", declared)
    program.op("slice", Input="x", Out="first", axes=[0], starts=[0], ends=[1], decrease_axis=[0], infer_flags=[1])
    program.op("reduce_sum", X="x", Out="total", dim=[0], reduce_all=True)
    program.op(joiner, "Out Y", X="first total", Out="y", Y="y", axis=0)
    assert load_program(program.fetch("y"))(floats(2, 0)).tolist() == expected


@pytest.mark.parametrize("is_test", [True, False, ("INT", 1)])
def test_old_dropout_scales_at_inference_however_is_test_is_spelled(is_test):
    program = Legacy()
    program.feed("x", (2,))
    program.op("dropout", X="x", Out="y", dropout_prob=0.25, is_test=is_test)
    assert load_program(program.fetch("y"))(floats(4, 8)).tolist() == [3, 6]


@pytest.mark.parametrize("value", [3, 3.0, ("LONG", 3), ("FLOAT64", 3.0), ("SCALAR", Scalar(3)), ("VAR", "three")])
def test_a_declared_scalar_is_canonicalised_while_loading(value):
    program = Legacy()
    program.feed("x", (2,))
    program.constant("three", 3)
    program.op("fill_any_like", X="x", Out="y", value=value, dtype=-1)
    assert_array_equal(load_program(program.fetch("y"))(floats(0, 0)), floats(3, 3), strict=True)


def test_a_declared_scalar_of_another_type_is_refused_while_loading():
    program = Legacy()
    program.feed("x", (2,))
    program.op("fill_any_like", X="x", Out="y", value="3")
    with pytest.raises(InvalidArgument, match=r"fill_any_like.*'value' is STRING"):
        load_program(program.fetch("y"))


@pytest.mark.parametrize("values", [("LONGS", [2**60 + 1, 1]), ("SCALARS", [Scalar(2**60 + 1), Scalar(True)])])
def test_declared_scalars_keep_every_bit(values):
    program = Legacy()
    program.op("assign_value", Out="y", shape=[2], dtype=3, values=values)
    assert load_program(program.fetch("y"))().tolist() == [2**60 + 1, 1]


@pytest.mark.parametrize("dim, expected", [(("VAR", "axis"), [0, 2]), (("VARS", ["axis", "zero"]), 2)])
def test_an_attribute_may_name_variables(engine, dim, expected):
    program = Legacy()
    program.feed("x", (2, 3))
    program.feed("axis", (1,), "int64")
    program.constant("zero", 0, "int64")
    program.op("reduce_sum", X="x", Out="y", dim=dim)
    assert load_program(program.fetch("y"))(X, np.array([1])).tolist() == expected


def chain(suffix, length):
    program = Pir() if suffix == ".json" else Legacy()
    value = program.feed("v0", (3,))
    for number in range(length):
        value = program.op("relu", value) if value else program.op("relu", X=f"v{number}", Out=f"v{number + 1}")
    return program.fetch(value or f"v{length}")


@pytest.mark.parametrize("suffix", DENSE)
def test_load_time_is_linear_in_ops(suffix):
    def seconds(data):
        start = time.process_time()
        loading.load(data)
        return time.process_time() - start

    short, long = chain(suffix, 1000), chain(suffix, 16_000)
    assert seconds(long) < 16 * 5 * max(seconds(short), seconds(short))


@pytest.mark.parametrize("persistable", [0, 1])
def test_an_rnns_dropout_state_is_stored_only_if_it_is_persistable(persistable):
    program = Pir()
    program.parameter("a.dropout_state__non_persistable_deepcopy_1", (0,))
    program.ops[-1]["OA"] = [persistable, 1, 0]
    stored = record(np.zeros(0, "uint8")) * persistable + PER_VARIABLE["b"]
    assert_array_equal(load_program(program.fetch(program.parameter("b", (2,))), stored)(), WEIGHTS["b"])
