"""Every example in the package's docstrings runs, and gives what it shows."""

import doctest
import importlib
import inspect
import re
from pathlib import Path

import numpy as np
import pytest

import paddlejax as paddle

PACKAGE = Path(paddle.__file__).parent
PROMPTS = {path: re.findall(r">>> .*", path.read_text(encoding="utf-8")) for path in sorted(PACKAGE.rglob("*.py"))}
USUAL_NAMES = {"__name__": "__main__", "paddle": paddle, "nn": paddle.nn, "F": paddle.nn.functional, "np": np}


def examples():
    """By docstring. `doctest.DocTestFinder` would miss the methods that other modules attach to Tensor."""
    found = {}
    for path in filter(PROMPTS.get, PROMPTS):
        name = ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__")
        module = importlib.import_module(name)
        members = [each for each in vars(module).values() if callable(each)]
        members += [getattr(each, key, None) for each in members if inspect.isclass(each) for key in vars(each)]
        for each in [module, *members]:
            is_ours = each is module or str(getattr(each, "__module__", "")).startswith("paddlejax")
            if is_ours and ">>>" in (each.__doc__ or ""):
                names = vars(module) if each is module else USUAL_NAMES
                found.setdefault(each.__doc__, pytest.param(each.__doc__, names, id=each.__name__))
    return found


EXAMPLES = examples()


def test_no_example_is_missed():
    collected = "".join(EXAMPLES)
    assert [line for lines in PROMPTS.values() for line in lines if line not in collected] == []


@pytest.mark.filterwarnings("ignore:.*no effect on a CPU")
@pytest.mark.parametrize("docstring, names", EXAMPLES.values())
def test_example(docstring, names, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    example, report = doctest.DocTestParser().get_doctest(docstring, names, "example", None, 0), []
    with paddle.utils.unique_name.guard(), paddle.device.device_guard(paddle.get_device()):
        doctest.DocTestRunner(verbose=False).run(example, out=report.append)
    paddle.distributed.destroy_process_group()
    assert not report, "".join(report)


def test_a_layer_says_what_its_function_says_but_has_its_own_example():
    assert "ceil_mode" in paddle.nn.MaxPool2D.__doc__ and "F.max_pool2d" not in paddle.nn.MaxPool2D.__doc__
    assert re.search(r"ignore_index.*>>> .*nn\.CrossEntropyLoss", paddle.nn.CrossEntropyLoss.__doc__, re.DOTALL)
