"""Every op against the answers that real Paddle gave."""

import re
from functools import partial

import jax
import numpy as np
import pytest
from modes import ENGINES
from op_calls import DECLARED, calls
from op_notation import Legacy
from op_programs import ANSWERS, answers, build, program_and_feeds
from op_table import CASES

import paddlejax
from paddlejax import LoDArray
from paddlejax._formats import loading
from paddlejax._formats.legacy_ops import LEGACY_OPS
from paddlejax.errors import OutOfRange, PaddleError

WITHOUT_LODS = [
    case
    for case in CASES
    if not any(isinstance(each, LoDArray) for each in (build(case)[1] if isinstance(case, Legacy) else ()))
    if not any(each["lod"] for each in ANSWERS.get(case.name, {}).get("outputs", ()))
]


def with_lods(results):
    results = results if type(results) is tuple else [results]
    return [each if isinstance(each, LoDArray) else LoDArray(each, []) for each in results]


def assert_same(result, answer):
    if answer.dtype.kind == "f":
        np.testing.assert_allclose(result, answer, rtol=2e-5, atol=5e-6, strict=True)
    else:
        np.testing.assert_array_equal(result, answer, strict=True)


@pytest.mark.parametrize("engine", ENGINES, indirect=True)
@pytest.mark.parametrize("case", CASES, ids=repr)
def test_op_gives_paddles_answer(case, engine):
    data, feeds = program_and_feeds(case)
    for result, answer in zip(with_lods(paddlejax.load_program(data)(*feeds)), answers(case, feeds), strict=True):
        assert_same(result.array, answer.array)
        assert result.lod == answer.lod


@pytest.mark.parametrize("run", ["default", "static", "to_static"], indirect=True)
@pytest.mark.parametrize("case", WITHOUT_LODS, ids=repr)
def test_op_gives_the_same_inside_a_model(case, run, tmp_path):
    data, feeds = program_and_feeds(case)
    (file := tmp_path / ("op.pdmodel" if isinstance(case, Legacy) else "op.json")).write_bytes(data)
    results = jax.tree.leaves(run(paddlejax.jit.load(file), *feeds))
    for result, answer in zip(results, answers(case, feeds), strict=True):
        assert_same(result.numpy(), answer.array)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("case", CASES, ids=repr)
def test_op_traces_with_64_bit_types_off_or_says_why_not(case):
    data, feeds = program_and_feeds(case)
    try:
        results = jax.eval_shape(apply := partial(paddlejax.load_program(data, bound=24).apply, {}), *feeds)
    except PaddleError as error:
        assert "depends on the data" in str(error)
    else:
        expected = [(each.shape, jax.dtypes.canonicalize_dtype(each.dtype)) for each, _ in answers(case, feeds)]
        if any(isinstance(each, paddlejax.Padded) for each, _ in with_lods(results)):
            try:
                results = tuple(np.asarray(each) for each in with_lods(jax.jit(apply)(*feeds)))
            except OutOfRange:  # These are fed sizes that are negative or no integers.
                assert re.search("range|reshape|pad3d", case.name)
                return
            for result, answer in zip(results, answers(case, feeds), strict=True):
                assert_same(result, answer.array.astype(result.dtype))
        assert [(each.shape, each.dtype) for each, _ in with_lods(results)] == expected


@pytest.mark.slow
def test_every_op_and_row_has_a_case():
    assert sorted(set(DECLARED) - calls().keys()) == []
    programs = [loading.load(program_and_feeds(case)[0], None) for case in CASES]
    # Paddle no longer runs some old types, so a row counts as tested under any of its names.
    tested = [LEGACY_OPS[kind] for program in programs for kind in program.op_counts if kind in LEGACY_OPS]
    assert [name for name, row in LEGACY_OPS.items() if row not in tested] == []
