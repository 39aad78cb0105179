"""Every snippet against the answer that real Paddle gave, in every mode that can express it."""

import json
import re
import traceback
from functools import partial

import pytest
import snippet_graphs
from modes import ENGINES, GRAPHS
from snippets import HERE, lines_of, outcome

import paddlejax
from paddlejax._core.errors import Unreadable

CASES = [
    pytest.param(line, answers.get(line, "not recorded"), id=f"{path.stem}-{number}")
    for path in sorted(HERE.glob("cases/*.txt"))
    for answers in [json.loads((HERE / "answers" / f"{path.stem}.json").read_text(encoding="utf-8"))]
    for number, line in enumerate(lines_of(path))
]
USES_THE_TAPE = re.compile(r"backward\(|\.grad\b|paddle\.(autograd|optimizer)\.")
HAS_A_TENSOR_OR_AN_ERROR = re.compile(r'"paddle\.\w+\[|"raises"')
FOR_GRAPHS = [
    case
    for case in CASES
    if not case.id.startswith(("dygraph", "sharing")) and not USES_THE_TAPE.search(case.values[0])
    if HAS_A_TENSOR_OR_AN_ERROR.search(json.dumps(case.values[1]))
]
FUNCTIONS_OF_TENSORS = re.compile(r"paddlejax.(tensor.[a-z]|nn.functional|linalg|fft|signal|distribution|vision.ops)")


def assert_close(got, want, tolerance=1e-4):
    if isinstance(want, dict):
        assert isinstance(got, dict)
        assert list(got) == list(want), got
        for key in want:
            assert_close(got[key], want[key], 1e-2 if "float16" in key else tolerance)
    elif isinstance(want, list):
        assert len(got) == len(want)
        for pair in zip(got, want):
            assert_close(*pair, tolerance)
    else:
        assert got == (pytest.approx(want, tolerance, tolerance / 5, nan_ok=True) if isinstance(want, float) else want)


def assert_same_outcome(line, got, answer):
    if isinstance(got, dict) and "raises" in got:
        assert {"raises": got["raises"]} == answer, f"{line}: {got['error']}"
    else:
        assert_close(got, answer)


def needs_dygraph(error):
    """A snippet, a metric or a loader may need a tensor's elements. That is no excuse for a function of tensors."""
    files = " ".join(frame.filename for frame in traceback.extract_tb(error.__traceback__))
    is_said = re.search("only (in dynamic mode|once in a static graph)", str(error))
    return is_said or (isinstance(error, Unreadable) and not FUNCTIONS_OF_TENSORS.search(files))


def without_tape(answer):
    return json.loads(json.dumps(answer).replace(" with gradient", ""))


@pytest.mark.parametrize("line, answer", CASES)
@pytest.mark.parametrize("engine", ENGINES, indirect=True)
def test_a_snippet_gives_what_paddle_gave(engine, line, answer):
    assert_same_outcome(line, outcome(paddlejax, line), answer)


@pytest.mark.parametrize("line, answer", FOR_GRAPHS)
@pytest.mark.parametrize("run", GRAPHS, indirect=True)
def test_a_graph_of_a_snippet_gives_the_same(run, line, answer):
    got = outcome(paddlejax, line, partial(snippet_graphs.evaluate, run=run))
    error = got.get("error") if isinstance(got, dict) else None
    if error and needs_dygraph(error):
        pytest.skip(str(error))
    assert_same_outcome(line, got if error else without_tape(got), without_tape(answer))
