import json
from pathlib import Path

import pytest
from small_programs import save_linear

from paddlejax._cli import main


@pytest.fixture
def check(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(files, status=1, path="."):
        for name, content in files.items():
            Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
        assert main(["check", path, "--json"]) == status
        return json.loads(capsys.readouterr().out)["findings"]

    return run


def columns(findings, *keys):
    return [tuple(finding[key] for key in keys) for finding in findings]


@pytest.mark.parametrize(
    "code, subject",
    [
        ("import paddle.nn.functional as F\nF.absent(1).x", "paddle.nn.functional.absent"),
        ("from paddle import (nn,\n absent)", "paddle.absent"),
        ("\nimport paddle.absent", "paddle.absent"),
        ("\nfrom paddle.nn.Linear import forward", "paddle.nn.Linear"),
        ("from paddle.nn import *\nLinear(1, 2, colour=3)", "paddle.nn.Linear(colour=)"),
        ("import paddle; L = paddle.nn.ReLU\nL(colour=3)", "paddle.nn.ReLU(colour=)"),
        ("def f():\n  return pd.absent\nimport paddle as pd", "paddle.absent"),
        ("from paddle import nn\nclass A(nn.Absent):\n  pass", "paddle.nn.Absent"),
        ("class A:\n  def nn(self): nn.absent\nfrom paddle import nn", "paddle.nn.absent"),
        ("import paddle; paddle = None\npaddle.absent", "paddle.absent"),
        (
            "from paddle import fluid\nfluid.one_hot(x, 2, allow_out_of_range=True)",
            "paddle.fluid.one_hot(allow_out_of_range=)",
        ),
    ],
)
def test_names_are_followed_to_their_line(check, code, subject):
    assert columns(check({"a.py": code}), "line", "kind", "subject") == [(2, "unsupported", subject)]


@pytest.mark.parametrize(
    "code",
    [
        "def f(nn): return nn.absent",
        "[nn.absent for nn in x]",
        "nn = 1; nn.absent",
        "from .paddle import nn; nn.absent",
        "paddle.sum(input=x, dim=0, out=y, **more); nn.Softmax(dim=1); paddle.zeros([1], device='cpu')",
        "paddle.absent  # paddlejax: ignore",
        "raise SystemExit('paddle.absent')",
    ],
)
def test_sound_code_passes_and_is_not_run(check, code):
    assert check({"a.py": f"import paddle\nfrom paddle import nn\n{code}"}, 0) == []


def test_hints_and_differences(check):
    assert columns(check({"a.py": "import paddle\npaddle.seed(0)"}, 0), "kind") == [("differs",)]
    fluid, core = check({"a.py": "import paddle\npaddle.fluid.layers.DynamicRNN()\npaddle._C_ops.absent()"})
    assert fluid["hint"] == "use paddle.nn.RNN" and "C++ core" in core["hint"]


def test_files_are_read_as_python_reads_them(check):
    code = "import paddle\r\npaddle.absent  # 中文\r\n"
    files = {
        "a.py": code.encode("utf-8-sig"),
        "b.py": f"# coding: gbk\n{code}".encode("gbk"),
        "c.py": f"\n{code}".encode("gbk"),
        "d.py": "\nprint 'old'",
        "e.py": "return",
        "f.ipynb": "[]",
    }
    assert columns(check(files), "file", "line", "subject") == [
        ("a.py", 2, "paddle.absent"),
        ("b.py", 3, "paddle.absent"),
        ("c.py", 3, "UnicodeDecodeError"),
        ("d.py", 2, "SyntaxError"),
        ("e.py", 1, "SyntaxError"),
        ("f.ipynb", None, "InvalidArgument"),
    ]


def test_notebooks_with_magics(check):
    sources = [
        "!echo don't \\\n  stop (\n%matplotlib inline\nimport paddle\nfiles = !ls\npaddle.sum?",
        "%%bash\npaddle.shell",
        "%%time\nx = (5\n  % paddle.a)\nif x:\n  !ls\n  %timeit -n 3 paddle.b()",
        "1 +",
        "pip install thing",
        "await paddle.c",
    ]
    cells = [{"cell_type": "markdown"}] + [{"cell_type": "code", "source": s.splitlines(True)} for s in sources]
    found = columns(check({"a.ipynb": json.dumps({"cells": cells})}), "cell", "line", "subject")
    assert found == [(4, 3, "paddle.a"), (4, 6, "paddle.b"), (5, 1, "SyntaxError"), (7, 1, "paddle.c")]


def test_saved_programs(check):
    save_linear("model")
    assert check({"config.json": "{}"}, 0) == check({}, 0, "model") == []
    (file,) = [each for each in Path().rglob("*") if each.suffix == ".pdmodel" or each.name == "__model__"]
    assert columns(check({file: file.read_bytes().replace(b"relu", b"nope")}), "subject") == [("nope",)]


def test_a_name_cannot_drive_the_terminal(check, capsys):
    assert main(["check", "\x1b[2J\n.py"]) == 1
    assert capsys.readouterr().out.startswith(r"\x1b[2J\n.py: unreadable: FileNotFoundError")


def test_a_missing_method_is_found_by_its_name(check):
    files = {"a.py": "import paddle\nx.set_vocab()\nx._build_once()\nx.rows", "b.py": "def _build_once(): ..."}
    assert columns(check(files), "line", "subject") == [(2, "paddle.Tensor.set_vocab")]
