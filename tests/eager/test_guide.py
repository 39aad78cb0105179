import re
from pathlib import Path

import paddlejax as paddle


def test_the_guides_example_trains(capsys):
    guide = (Path(__file__).parents[2] / "docs" / "dygraph.md").read_text(encoding="utf-8")
    paddle.seed(0)
    exec(re.search(r"```python\n(.*?)```", guide, re.S)[1], {})
    assert "_adam" in capsys.readouterr().out
