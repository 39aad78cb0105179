import json
import re
import runpy
from pathlib import Path

import numpy as np
import pytest
from small_programs import WEIGHT, save_linear, save_sequence_sum

import paddlejax
from paddlejax._cli import demo, main
from paddlejax._release import RELEASE

ROOT = Path(__file__).parent.parent
X, SHIFT = np.ones((2, 3), "float32"), np.array([1, -9], "float32")


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_linear("model")
    np.save("x.npy", X)
    np.save("shift.npy", SHIFT)
    np.savez("both.npz", x=X, shift=SHIFT)


@pytest.fixture
def cli(capsys):
    def run(line, status=0):
        assert main(line.split()) == status
        out, err = capsys.readouterr()
        return err if status else out

    return run


def test_version_is_our_own(capsys):
    with pytest.raises(SystemExit):
        main(["--version"])
    assert capsys.readouterr().out.split()[:2] == ["paddlejax", RELEASE]


def test_inspect(cli):
    report = json.loads(cli("inspect model --json"))
    assert report["format"] == "ProgramDesc"
    assert report["inputs"][0] == {"name": "x", "dtype": "float32", "shape": [-1, 3]}
    assert [each["name"] for each in report["outputs"]] == ["y", "positive"]
    assert report["parameters"] == {"tensors": 1, "elements": 6, "bytes": 24}
    assert (report["ops"]["relu"], report["unsupported"]) == (1, [])
    assert "x: float32[-1, 3]" in cli("inspect model.pdiparams")


def test_inspect_lists_every_unsupported_op_and_escapes_their_names(cli):
    model = Path("model.pdmodel")
    model.write_bytes(model.read_bytes().replace(b"\x04relu", b"\x04\x1b[2J").replace(b"matmul_v2", b"matmul_v9"))
    assert json.loads(cli("inspect model --json"))["unsupported"] == ["\x1b[2J", "matmul_v9"]
    for text in (cli("inspect model"), cli("infer model", status=1)):
        assert r"\x1b[2J" in text and "matmul_v9" in text and "\x1b" not in text


def test_inspect_audits_each_model_in_a_folder(cli):
    save_linear("fleet/good/model")
    save_linear("fleet/mismatched/model", shape=(-1, 3))
    Path("fleet/mismatched/model.pdiparams").write_bytes(Path("model.pdiparams").read_bytes()[:-4])
    Path("fleet/empty.pdmodel").touch()
    spec = paddlejax.static.InputSpec([None, None], "float32", "x")
    paddlejax.jit.save(lambda x: paddlejax.bincount(x[0].astype("int64")), "fleet/cut/model", [spec])
    paddlejax.jit.save(lambda x: x.reshape([7, 11]), "fleet/fussy/model", [spec])
    empty, cut, fussy, good, mismatched = json.loads(cli("inspect fleet --json"))["models"]
    assert (good["runs"], good["jitted"], good["tried"]) == (True, True, {"x": [1, 3], "shift": [2]})
    assert (cut["runs"], cut["jitted"]) == (True, False) and "bincount" in cut["cut_by"]
    for report, cause in (empty, "is empty"), (mismatched, "truncated"), (fussy, "reshape"):
        assert not report["runs"] and cause in report["error"]
    assert cli("inspect fleet").endswith("2 of 5 run, 1 as one jitted function\n")
    cli("inspect fleet --strict", status=1)
    cli("inspect fleet/fussy --shape 7,11 --strict")


def test_infer_compares_with_expected_outputs(cli, capsys):
    y = X @ WEIGHT + SHIFT
    np.savez("in_order.npz", y, np.maximum(y, 0))
    assert cli("infer model both.npz --expect in_order.npz").count("agrees") == 2
    for wrong, detail in [(y + 0.01, "4 of 4 elements"), (y * np.nan, "for nan"), (y[:1], "should be float32[1, 2]")]:
        np.savez("named.npz", y=wrong)
        assert main(["infer", "model", "both.npz", "--expect", "named.npz"]) == 1
        assert detail in (out := capsys.readouterr().out) and "unchecked   'positive'" in out
    np.savez("close.npz", y=y + 0.01)
    cli("infer model both.npz --expect close.npz --tolerance 0.01")
    assert "the outputs are" in cli("infer model both.npz --expect x.npy", status=1)


@pytest.mark.parametrize("inputs", ["x.npy shift.npy", "shift=shift.npy x.npy", "both.npz"])
def test_infer_from_files(cli, inputs):
    cli(f"infer model {inputs} -o out.npz")
    with np.load("out.npz") as outputs:
        np.testing.assert_array_equal(outputs["y"], X @ WEIGHT + SHIFT, strict=True)
        np.testing.assert_array_equal(outputs["positive"], np.maximum(X @ WEIGHT + SHIFT, 0))


def test_infer_with_sequences(cli):
    save_sequence_sum(Path("__model__"))
    np.save("x.npy", np.ones((5, 1), "float32"))
    cli("infer __model__ x.npy --lod 0,2,5 -o out.npz")
    with np.load("out.npz") as outputs:
        assert (outputs["sums"].tolist(), outputs["kept.lod0"].tolist()) == ([[2], [3]], [0, 2, 5])


def test_infer_times_random_inputs(cli, monkeypatch):
    monkeypatch.setenv("PADDLEJAX_ENGINE", "auto")
    save_linear("free", shape=(-1, -1, 3))
    assert "--shape x=1,64,3" in cli("infer free", status=1)
    text = cli("infer free --shape x=4,5,3 --runs 2")
    assert "'y': float32[4, 5, 2]" in text
    assert re.search(r"first run .* ms\ncompile .* ms\ncompiled .* median of 2 runs", text)


@pytest.mark.parametrize(
    "line, message",
    [
        ("inspect absent", "(NotFound) no saved program at absent"),
        ("inspect x.npy", "x.npy"),
        ("infer model x.npy", "its inputs are ['x', 'shift']"),
        ("infer model shift.npy x.npy", "'x' must have shape [-1, 3]"),
        ("infer model x.npy shift.npy x.npy", "no input is left"),
        ("infer model x.npy both.npz", "['x'] were given already"),
        ("infer model absent.npy", "absent.npy: there is no such file"),
        ("infer model model.pdmodel", "not a .npy or .npz file"),
        ("infer model objects.npy", "objects.npy: it cannot be read"),
        ("infer model cut.npz", "cut.npz: it cannot be read"),
        ("infer model both.npz -o x.npy", "use .npz for ['y', 'positive']"),
        ("infer model both.npz -o out.txt", "must end in .npy or .npz"),
        ("infer model both.npz -o absent/out.npz", "its folder does not exist"),
        ("infer model both.npz --shape x=1,3", "--shape is for random inputs"),
        ("infer model --shape 1,3", "one of the inputs ['x', 'shift']"),
        ("run no-such-command", "there is no command 'no-such-command'"),
    ],
)
def test_bad_input_is_one_line_and_changes_no_file(cli, line, message):
    np.save("objects.npy", np.array([{}]), allow_pickle=True)
    Path("cut.npz").write_bytes(Path("both.npz").read_bytes()[:100])
    before = {path: path.read_bytes() for path in Path().iterdir()}
    (error,) = cli(line, status=1).splitlines()
    assert error.startswith("paddlejax: (") and message in error
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_the_demo_model_reads_new_digits(cli):
    right, total = map(int, re.search(r"read (\d+) of (\d+)", cli("demo --seed 7")).groups())
    assert right > 0.97 * total


def test_the_demo_tool_builds_the_shipped_program(cli):
    tool, shipped = runpy.run_path(str(ROOT / "tools/make_demo.py")), paddlejax.load_program(demo.MODEL)
    tool["save"](tool["build"](shipped.params), "rebuilt")
    picture = demo.draw(np.array([3]), np.random.default_rng(0))
    np.save("picture.npy", picture)
    cli("infer rebuilt picture.npy -o scores.npy")
    np.testing.assert_allclose(np.load("scores.npy"), shipped(picture), atol=1e-5)
