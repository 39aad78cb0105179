"""Whatever is wrong with a file, the result is one of Paddle's errors, with the file's name and the cause."""

import contextlib
import gzip
import json
import os
import pickle
import tracemalloc

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from program_files import DENSE, PARAMETERS, WEIGHTS, Legacy, Pir, X, legacy_dense, pir_dense, record, tensor, write

from paddlejax import load_program
from paddlejax._formats import limits, loading
from paddlejax.errors import InvalidArgument, NotFound, PaddleError, Unimplemented

LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 4692937\n"
EXAMPLES = int(os.environ.get("PADDLEJAX_FUZZ_EXAMPLES", "200"))
fuzz = settings(
    max_examples=EXAMPLES, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)


@pytest.fixture(autouse=True)
def on_the_host(monkeypatch):
    monkeypatch.setenv("PADDLEJAX_ENGINE", "host")


@pytest.mark.parametrize("suffix", DENSE)
@pytest.mark.parametrize("role", ["program", "parameters"])
@pytest.mark.parametrize(
    "change, cause",
    [
        (lambda data: b"", "empty"),
        (lambda data: data[:-3], "truncated"),
        (lambda data: LFS_POINTER, "Git LFS pointer"),
        (lambda data: b"<!DOCTYPE html><title>403</title>", "HTML"),
        (gzip.compress, "compressed"),
        (lambda data: pickle.dumps(WEIGHTS), "pickle"),
        (lambda data: pir_dense() if data == PARAMETERS else PARAMETERS, "swapped"),
    ],
)
def test_a_failed_download_is_recognised(tmp_path, suffix, role, change, cause):
    files = {f"m{suffix}": DENSE[suffix](), "m.pdiparams": PARAMETERS}
    name = f"m{suffix}" if role == "program" else "m.pdiparams"
    with pytest.raises(InvalidArgument, match=rf"^\(InvalidArgument\) .*{name}: .*{cause}"):
        load_program(write(tmp_path, files | {name: change(files[name])}))


@pytest.mark.parametrize("suffix", DENSE)
@pytest.mark.parametrize(
    "parameters, cause",
    [
        (record(WEIGHTS["b"]), "ends before parameter 'w'"),
        (PARAMETERS * 2, "left over"),
        (record(WEIGHTS["b"]) + record(WEIGHTS["w"].T), r"'w' is float32\[3, 2\], but the file has float32\[2, 3\]"),
        (record(WEIGHTS["b"].astype("float64")) + record(WEIGHTS["w"]), "'b' is float32.*has float64"),
        (record(WEIGHTS["b"], shape=(-2,)), "damaged"),
    ],
)
def test_parameters_of_another_model(suffix, parameters, cause):
    with pytest.raises(InvalidArgument, match=f"the parameter bytes: .*{cause}"):
        load_program(DENSE[suffix](), parameters)


def test_a_declared_size_is_checked_against_the_file_before_allocating():
    program = Pir()
    data = program.fetch(program.parameter("w", (2**15, 2**15)))
    tracemalloc.start()
    try:
        with pytest.raises(InvalidArgument, match="truncated: parameter 'w' needs 4294967296 more bytes"):
            load_program(data, record(WEIGHTS["b"], shape=(2**15, 2**15)))
        assert tracemalloc.get_traced_memory()[1] < 2**20
    finally:
        tracemalloc.stop()


def test_absent_files_and_files_that_are_none(tmp_path):
    with pytest.raises(NotFound, match=r"m\.pdiparams: the file does not exist"):
        load_program(write(tmp_path, {"m.json": pir_dense()}))
    with pytest.raises(NotFound, match="w: the file does not exist"):
        load_program(write(tmp_path / "old", {"__model__": legacy_dense(), "b": record(WEIGHTS["b"])}))
    for name in ("nothing", "x" * 300, "a\0b"):
        with pytest.raises(NotFound, match="no saved program at"):
            load_program(tmp_path / name)
    os.mkfifo(tmp_path / "m.pdiparams")  # Opening it would block.
    with pytest.raises(InvalidArgument, match="no regular file"):
        load_program(tmp_path / "m")


@pytest.mark.parametrize("suffix, model", [(".pdmodel", "__model__"), (".json", "__model__.json")])
@pytest.mark.parametrize("name", ["../w", "sub/../../w", "{outside}/w", "w\0", "w" * 300])
def test_a_name_never_leads_out_of_the_folder(tmp_path, suffix, model, name):
    program = DENSE[suffix](name.format(outside=tmp_path))
    write(tmp_path, {"w": record(WEIGHTS["w"]), f"m/{model}": program, "m/b": record(WEIGHTS["b"]), "m/sub/x": b""})
    with pytest.raises(InvalidArgument, match="does not name a file inside the model's folder"):
        load_program(tmp_path / "m")


def test_all_that_is_unsupported_is_listed_at_once(tmp_path):
    legacy, pir = Legacy(), Pir()
    legacy.feed("x", (1,))
    legacy.op("zeta", X="x", Out="a")
    legacy.op("relu", X="a", Out="b", twist=True)
    legacy.enter("conditional_block", Cond="b", is_scalar_condition=True)
    legacy.op("alpha\x1b", X="b", Out="c")
    legacy.leave()
    value = pir.op("relu", pir.op("zeta", pir.feed("x", (1,))), twist=True)
    value = pir.op("3.custom", value, regions=[pir.region(lambda: [pir.op("alpha", value)])])
    write(tmp_path, {"a.pdmodel": legacy.fetch("c"), "b.json": pir.fetch(value)})
    with pytest.raises(
        Unimplemented,
        match=r"a.pdmodel: unsupported ops: alpha\\x1b, relu with attribute twist, zeta\. paddlejax.register_op",
    ):
        load_program(tmp_path / "a")
    with pytest.raises(Unimplemented, match=r"b.json: .*1.alpha, 1.relu with attribute twist, 1.zeta, 3.custom\. "):
        load_program(tmp_path / "b")


@pytest.mark.parametrize("version", [0, 5, "4", None])
def test_an_unknown_pir_version(version):
    with pytest.raises(Unimplemented, match="versions 1 to 4"):
        load_program(pir_dense(version=version), PARAMETERS)


def deep_legacy(program):
    program.feed("x", (1,), "bool")
    for _ in range(2000):
        program.enter("conditional_block", Cond="x", is_scalar_condition=True)
    return program.fetch()


def deep_pir(program):
    flag, regions = program.feed("x", (), "bool"), [program.region(list)] * 2
    for _ in range(limits.MAX_DEPTH):
        regions = [
            program.region(lambda inner=regions: program.op("if", flag, results=[], regions=inner)),
            {"blocks": []},
        ]
    program.op("if", flag, results=[], regions=regions)
    return program.fetch(flag)


def own_sub_block(program):
    program.feed("x", (1,), "bool")
    program.op("while", Condition="x", sub_block=("BLOCK", 0))
    return program.fetch("x")


def endless_loop(program):
    program.feed("x", (1,), "bool")
    program.enter("while", Condition="x")
    program.leave()
    return program.fetch("x")


def one_list_for_many_ops(program):
    members = program.op("0.combine", *[program.feed("x", (1,))] * 5000)
    return program.fetch([program.op("add_n", members) for _ in range(5000)][-1])


def same_column(program):
    program.columns["fetch"] = iter([0, 0])
    program.feed("x", (1,))
    return program.fetch("x", "x")


@pytest.mark.parametrize(
    "builder, build, cause",
    [
        (Legacy, deep_legacy, "nested more than 16 deep"),
        (Pir, deep_pir, "nested more than 16 deep"),
        (Pir, lambda _: b'{"program":' + b"[" * 200_000, "nested too deeply"),
        (Legacy, own_sub_block, "block 0 is missing or is used twice"),
        (Legacy, endless_loop, "never updates its condition"),
        (Pir, one_list_for_many_ops, "more operands in all than the file has bytes"),
        (Pir, lambda _: b'{"ops":[' + b'{"O":0},' * 1_000_001, "a program may have 1000000"),
        (Pir, lambda p: p.fetch(p.constant(0.0, shape=(2**20, 2**20))), "may have 4294967296 elements"),
        (Pir, lambda p: p.fetch(p.feed("x", (2**40, -1))), "input 'x' is .* may have 4294967296 elements"),
        (Pir, lambda p: p.fetch(p.feed("x", (1,) * 33)), "33 dimensions"),
        (Pir, lambda p: p.fetch(p.feed("x", (1,)), p.feed("x", (2,))), "two inputs have the same name"),
        (Pir, lambda p: p.fetch(p.op("relu", 77)), "op relu .* value 77, which is not defined"),
        (
            Pir,
            lambda p: p.fetch(p.feed("x", (1,)), p.feed("y", (1,))).replace(b'"%": 2', b'"%": 1'),
            "1 is defined twice",
        ),
        (Pir, lambda p: p.fetch(p.constant("text")), "value cannot be 'text'"),
        (Pir, lambda p: p.fetch(), "no fetch op"),
        (Pir, lambda _: b'{"hidden_size": 768}', "not a Paddle program"),
        (Legacy, same_column, "two fetch ops have the same col"),
        (Legacy, lambda p: p.fetch("y"), "reads variable 'y', which nothing has written"),
        (Legacy, lambda _: legacy_dense("WWW").replace(b"WWW", b"\xff\xfe\xfd"), "not UTF-8"),
    ],
)
def test_an_impossible_program_is_refused_at_load(builder, build, cause):
    with pytest.raises(InvalidArgument, match=f"the program bytes: .*{cause}"):
        loading.load(build(builder()))


def test_an_oversized_program_is_refused_unread(tmp_path):
    with open(tmp_path / "m.pdmodel", "wb") as file:
        file.truncate(limits.MAX_PROGRAM_BYTES + 1)
    with pytest.raises(InvalidArgument, match="a program may have 536870912"):
        load_program(tmp_path)


def richer_legacy():
    program = Legacy()
    program.message.ParseFromString(legacy_dense())
    program.block, program.columns["fetch"] = program.message.blocks[0], iter([1])
    program.op("reshape2", X="y", Out="image", shape=[1, 1, 2, 2])
    program.op("conv2d", "Output", Input="image", Filter="image", Output="c", strides=[1, 1], paddings=[1, 1], groups=1)
    program.op("pool2d", X="c", Out="p", ksize=[2, 2], pooling_type="avg")
    program.constant("flag", 1, "bool")
    program.enter("conditional_block", Cond="flag", Out="p", is_scalar_condition=True)
    program.op("concat", X="p image", Out="p", axis=1)
    program.leave()
    return program.fetch("p")


def richer_pir():
    program, pair = Pir(), {"#": "0.t_vec", "D": [tensor(), tensor()]}
    w, b, x = program.parameter("w", (3, 2)), program.parameter("b", (2,)), program.feed("x", (-1, 3))
    axis, flag = program.constant(1.0, "int32"), program.constant(1.0, "bool")
    shape = program.op("full_int_array", value=[1, 1, 2, 2], dtype=np.dtype("int64"))
    image = program.op("reshape", program.op("add_", program.op("matmul", x, w), b), shape)
    image = program.op("conv2d", image, image, strides=[1, 1], paddings=[1, 1], data_format="NCHW", groups=1)
    joined = program.op("concat", program.op("0.combine", image, image, results=[pair]), axis)
    left, right = program.op(
        "0.split", program.op("split_with_num", joined, axis, results=[pair], num=2), results=pair["D"]
    )
    return program.fetch(
        program.op("if", flag, regions=[program.region(lambda: [left]), program.region(lambda: [right])])
    )


PROGRAMS = {"m.pdmodel": richer_legacy(), "m.json": richer_pir()}
JUNK = [
    None,
    True,
    -1,
    0,
    1,
    3,
    2**40,
    -(2**63),
    10**30,
    0.5,
    float("inf"),
    "",
    "x",
    "1.add",
    [],
    [[]],
    [0],
    {},
    {"#": 1},
]


@contextlib.contextmanager
def only_errors_that_name(folder):
    try:
        yield
    except PaddleError as error:
        assert str(folder) in str(error)


@pytest.mark.parametrize("name", PROGRAMS)
def test_the_programs_for_fuzzing_run_while_intact(name):
    assert load_program(PROGRAMS[name], PARAMETERS)(X)[-1].size >= 8


@pytest.mark.parametrize("suffix", DENSE)
def test_no_truncated_file_loads(suffix):
    program = DENSE[suffix]()
    pairs = [(program[:size], PARAMETERS) for size in range(len(program))]
    for pair in pairs + [(program, PARAMETERS[:size]) for size in range(len(PARAMETERS))]:
        with pytest.raises(InvalidArgument, match=r"the (program|parameter) bytes: "):
            loading.load(*pair)


@fuzz
@given(st.sampled_from([*PROGRAMS, "m.pdmodel", "m.pdiparams"]), st.randoms(use_true_random=True))
def test_flipped_bits(tmp_path, name, random):
    model = name if name in PROGRAMS else "m.json"
    files = {model: PROGRAMS[model], "m.pdiparams": PARAMETERS}
    data = bytearray(files[name])
    data[random.randrange(len(data))] ^= 1 << random.randrange(8)
    with only_errors_that_name(tmp_path):
        load_program(write(tmp_path, files | {name: data}) / model)(X)


def places(item):
    for key, child in item.items() if isinstance(item, dict) else enumerate(item) if isinstance(item, list) else ():
        yield item, key
        yield from places(child)


@settings(fuzz, max_examples=3 * EXAMPLES)
@given(st.randoms(use_true_random=True))
def test_changed_json_fields(tmp_path, random):
    document = json.loads(PROGRAMS["m.json"])
    (container, key), (donor, other) = random.sample(list(places(document)), 2)
    container[key] = random.choice([*JUNK, *[json.loads(json.dumps(donor[other]))] * 4])
    if random.random() < 0.2:
        del container[key]
    with only_errors_that_name(tmp_path):
        load_program(write(tmp_path, {"m.json": json.dumps(document).encode(), "m.pdiparams": PARAMETERS}))(X)


def test_an_error_that_follows_from_an_unknown_op_does_not_hide_it():
    program = Legacy()
    program.op("makes_sequences", Out="x")
    program.op("sequence_pool", X="x", Out="y", pooltype="SUM")
    with pytest.raises(Unimplemented, match=r"unsupported ops: makes_sequences\. "):
        load_program(program.fetch("y"))
