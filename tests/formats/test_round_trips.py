"""What the writers save, our readers read back with the same answers."""

import json
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from program_files import Legacy, X, record
from sample_programs import FLOAT32, INPUTS, SAMPLES, program

from paddlejax import load_program
from paddlejax._core.graph import Graph, Node, TensorType, Value
from paddlejax._formats import loading, saving, schema
from paddlejax._formats.saved import SavedProgram
from paddlejax.errors import Unimplemented
from paddlejax.inference._loaded import LoadedProgram, LoDArray

both_formats = pytest.mark.parametrize("format", ["pdmodel", "json"])


def reloaded(saved, format):
    content = saving.serialize(saved, format)
    return load_program(content.program, content.parameter_bytes())


def outputs(run, *inputs):
    results = run(*inputs)
    return results if isinstance(results, tuple) else (results,)


@both_formats
@pytest.mark.parametrize("name", SAMPLES)
def test_a_program_gives_the_same_answers_after_saving(name, format):
    saved = program(SAMPLES[name])
    original, copy = LoadedProgram(saved, name), reloaded(saved, format)
    assert copy.inputs == original.inputs
    for x in INPUTS:
        for actual, expected, declared in zip(outputs(copy, x), outputs(original, x), copy.outputs, strict=True):
            assert_allclose(actual, expected, rtol=1e-5, strict=True)
            assert declared.dtype == actual.dtype
            assert all(size in (-1, true) for size, true in zip(declared.shape, actual.shape, strict=True))


@pytest.mark.parametrize("first, second", [("pdmodel", "json"), ("json", "pdmodel")])
@pytest.mark.parametrize("name", ["nested_branches", "nested_loops_that_grow", "array_filled_by_a_loop"])
def test_control_flow_from_one_format_converts_to_the_other(name, first, second):
    saved = program(SAMPLES[name])
    copy = reloaded(reloaded(saved, first)._saved, second)
    for x in INPUTS:
        for actual, expected in zip(outputs(copy, x), outputs(LoadedProgram(saved, name), x), strict=True):
            assert_allclose(actual, expected, rtol=1e-5, strict=True)


@both_formats
def test_only_large_or_inexact_constants_become_parameters(format):
    stored = saving.serialize(program(SAMPLES["constants"]), format).parameters
    assert sorted((each.dtype.name, each.size) for each in stored.values()) == [
        ("float32", 999),
        ("float64", 2),
        ("int64", 1),
    ]


@both_formats
def test_a_region_may_have_constants_and_be_used_twice(format):
    x, flag = Value("x", TensorType(FLOAT32, (-1, 3))), Value("flag", TensorType(np.dtype(bool), ()))
    own, offset, total, result, twice = (Value() for _ in range(5))
    add = Node("add", {"x": own, "y": offset}, (total,))
    region = Graph((own,), (add,), (total,), {offset: np.float32([1, 2, 3])})
    nodes = (
        Node("add", {"x": x, "y": x}, (twice,)),
        Node("if", {"cond": flag, "true": (x,), "false": (twice,)}, (result,), (region, region)),
    )
    run = reloaded(SavedProgram(Graph((x, flag), nodes, (result,)), ["y"], {}), format)
    assert not run.params
    assert_array_equal([run(X, np.array(True)), run(X, np.array(False))], np.add([X, 2 * X], [1, 2, 3]))


@both_formats
def test_names_that_are_empty_or_clash_are_made_distinct(format):
    a, b, c, w = (Value(name, TensorType(FLOAT32, (1,))) for name in ("x", "x", "", "x"))
    saved = SavedProgram(
        Graph((a, b, c), (), (b, w, c, a, a), {w: np.float32([4])}), ["y", "y", "", "x", "x"], {"x": w}
    )
    run = reloaded(saved, format)
    assert [each.name for each in run.inputs] == ["x", "x_1", "input_2"]
    assert [each.name for each in run.outputs] == ["y", "y_1", "output_2", "x", "x_3"]
    assert np.ravel(run(*np.float32([[1], [2], [3]]))).tolist() == [2, 4, 3, 1, 1]


def sequences():
    legacy = Legacy()
    legacy.feed("x", (-1, 3))
    legacy.block.vars[0].type.dense_tensor.lod_level = 1
    legacy.var("y", (-1, 3))
    legacy.op("relu", X="x", Out="h")
    legacy.op("sequence_pool", X="h", Out="y", pooltype="SUM")
    return loading.load(legacy.fetch("y"))


@pytest.mark.parametrize("first, second", [("pdmodel", "json"), ("json", "pdmodel")])
def test_a_program_with_lod_is_saved(first, second):
    once = reloaded(sequences(), first)
    for run in (once, reloaded(once._saved, second)):
        assert_array_equal(run(LoDArray(X, [[0, 2]])), [[1, 1, 1]])
    assert reloaded(once._saved, "pdmodel")._saved.lod_levels == {"x": 1}


def test_a_batch_of_sequences_is_counted_only_in_a_program_desc():
    legacy = Legacy()
    legacy.feed("x", (-1, 3))
    legacy.block.vars[0].type.dense_tensor.lod_level = 1
    legacy.op("fill_constant_batch_size_like", Input="x", Out="y", shape=[-1, 2], value=7.0)
    saved = loading.load(legacy.fetch("y"))
    assert_array_equal(reloaded(saved, "pdmodel")(LoDArray(X, [[0, 2]])), [[7, 7]])
    with pytest.raises(Unimplemented, match=r"reads a LoD here, so it can be saved as a \.pdmodel"):
        saving.serialize(saved, "json")


@both_formats
def test_an_old_programs_results_keep_their_one_axis_and_lose_their_wrong_declarations(format):
    legacy = Legacy()
    legacy.feed("x", (-1, 3))
    legacy.var("total", (1,))
    legacy.var("best", ())  # Never inferred: it is an int64 vector.
    legacy.op("reduce_sum", X="x", Out="total", reduce_all=True)
    legacy.op("concat", X="total total", Out="pair", axis=0)
    legacy.op("arg_max", X="x", Out="best", axis=("LONG", 1), dtype=3)
    run = reloaded(loading.load(legacy.fetch("total", "pair", "best")), format)
    assert [each.tolist() for each in run(X)] == [[2], [2, 2], [0, 1]]
    assert [(each.dtype.name, each.shape) for each in run.outputs] == [
        ("float32", (1,)),
        ("float32", (2,)),
        ("int64", (-1,)),
    ]


@both_formats
@pytest.mark.parametrize("score, expected", [(0.9, [[0, 0.9, 0, 0, 1, 1]]), (0.1, [[-1]])])
def test_the_first_multiclass_nms_still_marks_an_empty_result(format, score, expected):
    legacy = Legacy()
    legacy.feed("boxes", (-1, 1, 4))
    legacy.feed("scores", (-1, 1, 1))
    options = {"score_threshold": 0.5, "nms_top_k": 9, "keep_top_k": 9, "background_label": -1}
    legacy.op("multiclass_nms", BBoxes="boxes", Scores="scores", Out="y", **options)
    run = reloaded(loading.load(legacy.fetch("y")), format)
    rows = run(np.float32([[[0, 0, 1, 1]]]), np.float32([[[score]]]))
    assert_array_equal(getattr(rows, "array", rows), np.float32(expected), strict=True)


def test_an_old_image_input_still_takes_any_size_as_pir():
    legacy = Legacy()
    legacy.feed("image", (-1, 1, 8, 8))
    legacy.var("w", (1,), persistable=True)
    legacy.op("elementwise_add", X="image", Y="w", Out="y", axis=1)
    saved = loading.load(legacy.fetch("y"), record(np.float32([2])))
    assert reloaded(saved, "json")(np.ones((1, 1, 2, 1), "float32")).tolist() == [[[[3], [3]]]]
    assert reloaded(replace(saved, version="2.6.2"), "json").inputs[0].shape == (-1, 1, 8, 8)


@both_formats
@pytest.mark.parametrize("in_a_loop", [False, True])
def test_an_array_that_is_read_in_an_earlier_state_is_refused(format, in_a_loop):
    def build(op, x):
        empty = op("create_array")

        def lengths(*_):
            written = op("array_write", array=empty, x=x, i=op("array_length", x=empty))
            return [op("array_length", x=each) for each in ([written] if in_a_loop else [written, empty])]

        return op.repeat(op.rows(x), lengths, None) if in_a_loop else lengths()

    with pytest.raises(Unimplemented, match="an earlier state of it is used after a write"):
        saving.serialize(program(build), format)


@both_formats
def test_an_op_outside_the_table_is_refused_unless_nothing_needs_it(format):
    x, y = Value("x", TensorType(FLOAT32, (1,))), Value("y", TensorType(FLOAT32, (1,)))
    nodes = (Node("py_func", {"x": (x,)}, (y,)),)
    assert reloaded(SavedProgram(Graph((x,), nodes, (x,)), ["out"], {}), format)(np.float32([5])) == [5]
    with pytest.raises(Unimplemented, match="op py_func cannot be saved"):
        saving.serialize(SavedProgram(Graph((x,), nodes, (y,)), ["out"], {}), format)


def test_a_program_desc_loop_lists_the_outer_variables_that_it_touches():
    top, _ = schema.ProgramDesc.FromString(saving.serialize(program(SAMPLES["loop_that_swaps"])).program).blocks
    (loop,) = (op for op in top.ops if op.type == "while")
    slots = {slot.parameter: set(slot.arguments) for slot in (*loop.inputs, *loop.outputs)}
    assert len(slots["Out"]) == 6
    assert slots["Condition"] < slots["Out"]
    assert slots["Out"] | {"x", "w"} < slots["X"] < {each.name for each in top.vars}


def test_an_output_with_paddle_2s_name_comes_from_exactly_one_scale_by_1():
    saved = replace(program(lambda op, x: [op("scale", x=x, scale=2.0)]), output_names=["save_infer_model/scale_0"])
    (block,) = schema.ProgramDesc.FromString(saving.serialize(reloaded(saved, "pdmodel")._saved).program).blocks
    assert [each.f for op in block.ops for each in op.attrs if each.name == "scale"] == [2, 1]


def test_a_pir_branch_yields_the_array_that_it_writes():
    document = json.loads(saving.serialize(program(SAMPLES["array_filled_by_a_loop"]), "json").program)
    (loop,) = (op for op in document["program"]["regions"][0]["blocks"][0]["ops"] if op["#"] == "1.while")
    (branch,) = (op for op in loop["regions"][0]["blocks"][0]["ops"] if op["#"] == "1.if")
    assert [each["TT"]["#"] for each in branch["O"]] == ["1.t_dense_tensor_array"]  # Or the predictor would drop it.
