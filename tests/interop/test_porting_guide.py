import re
from pathlib import Path

import paddlejax as paddle


def test_the_guides_code_runs_and_trains(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    guide, scope = (Path(__file__).parents[2] / "docs" / "porting.md").read_text(encoding="utf-8"), {}
    paddle.seed(0)
    for block in re.findall(r"```python\n(.*?)```", guide, re.S):
        exec(block, scope)
    assert scope["losses"][-1] < 0.2
