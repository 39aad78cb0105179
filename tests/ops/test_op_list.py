import runpy
from pathlib import Path


def test_the_list_of_ops_is_current():
    tool = runpy.run_path(str(Path(__file__).parents[2] / "tools" / "list_ops.py"))
    assert tool["PAGE"].read_text() == tool["render"](), "run python tools/list_ops.py"
