import json

import pytest
from snippets import HERE, lines_of, outcome

import paddlejax

CASES = [
    pytest.param(line, answers.get(line, "not recorded"), id=f"{path.stem}-{number}")
    for path in sorted(HERE.glob("cases/*.txt"))
    for answers in [json.loads((HERE / "answers" / f"{path.stem}.json").read_text(encoding="utf-8"))]
    for number, line in enumerate(lines_of(path))
]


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


@pytest.mark.parametrize("line, answer", CASES)
def test_a_snippet_gives_what_paddle_gave(engine, line, answer):
    got = outcome(paddlejax, line)
    if isinstance(got, dict) and "raises" in got:
        assert {"raises": got["raises"]} == answer, f"{line}: {got['message']}"
    else:
        assert_close(got, answer)
