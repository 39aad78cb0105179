"""Which files a save leaves, and `paddlejax convert`."""

import pickle
from dataclasses import replace

import pytest
from numpy.testing import assert_array_equal
from program_files import DENSE_OF_X, PARAMETERS, WEIGHTS, X, legacy_dense, pir_dense, record, write
from sample_programs import network, program

from paddlejax import load_program
from paddlejax._cli import main
from paddlejax._formats import loading, saving
from paddlejax._formats.saved import ParameterInfo
from paddlejax.errors import InvalidArgument

both_formats = pytest.mark.parametrize("format", ["pdmodel", "json"])
INFO = {"w": ParameterInfo("fc.weight", trainable=False), "b": ParameterInfo("offset", False, False)}


def dense(**fields):
    return replace(loading.load(pir_dense(), PARAMETERS), **fields)


def names(folder):
    return sorted(path.name for path in folder.iterdir())


@pytest.mark.parametrize("old, new", [("pdmodel", "json"), ("json", "pdmodel")])
def test_saving_over_the_other_format_leaves_nothing_of_it(tmp_path, old, new):
    saving.save(dense(info=INFO), tmp_path / "m", old)
    saving.save(dense(), tmp_path / "m", new)
    assert names(tmp_path) == sorted([f"m.{new}", "m.pdiparams"])


def test_json_that_is_no_program_stays(tmp_path):
    saving.save(dense(), write(tmp_path, {"m.json": b'{"labels": []}'}) / "m")
    assert names(tmp_path) == ["m.json", "m.pdiparams", "m.pdmodel"]


@both_formats
def test_structured_names_and_flags_come_back(tmp_path, format):
    model = saving.save(dense(info=INFO), tmp_path / "m", format)
    assert loading.load_with_info(model).info == INFO
    assert loading.load(model).info == {name: replace(each, structured_name="") for name, each in INFO.items()}
    assert pickle.loads((tmp_path / "m.pdiparams.info").read_bytes()) == {
        "b": {"structured_name": "offset", "stop_gradient": True},
        "w": {"structured_name": "fc.weight", "stop_gradient": True, "trainable": False},
    }


def test_a_program_desc_does_not_train_batch_norms_statistics(tmp_path):
    saved = loading.load(saving.save(program(network), tmp_path / "m"))
    assert [name for name, each in saved.info.items() if not each.trainable] == ["w1", "w2"]


@pytest.mark.parametrize("content, cause", [(b"cos\ngetcwd\n)R.", "never runs code"), (pickle.dumps([1]), "dict of")])
def test_a_bad_info_file_is_named_and_does_not_stop_inference(tmp_path, content, cause):
    model = saving.save(dense(), tmp_path / "m")
    write(tmp_path, {"m.pdiparams.info": content})
    assert_array_equal(load_program(model)(X), DENSE_OF_X)
    with pytest.raises(InvalidArgument, match=rf"m\.pdiparams\.info: .*{cause}"):
        loading.load_with_info(model)


def test_fluids_layouts(tmp_path):
    saving.save_folder(dense(), tmp_path, params_filename="__params__")
    assert (names(tmp_path), (tmp_path / "__params__").read_bytes()) == (["__model__", "__params__"], PARAMETERS)
    saving.save_folder(dense(), tmp_path)
    assert (names(tmp_path), (tmp_path / "w").read_bytes()) == (["__model__", "b", "w"], record(WEIGHTS["w"]))
    assert_array_equal(load_program(tmp_path)(X), DENSE_OF_X)
    model = saving.save_folder(dense(), tmp_path / "named", "net", "values")
    assert_array_equal(load_program(model, tmp_path / "named" / "values")(X), DENSE_OF_X)


@pytest.mark.parametrize("name, cause", [("../w", "inside the model's folder"), ("__model__", "both the program")])
def test_a_parameter_cannot_be_saved_outside_the_folder_or_over_the_program(tmp_path, name, cause):
    saved = dense()
    with pytest.raises(InvalidArgument, match=cause):
        saving.save_folder(replace(saved, parameters={name: saved.parameters["w"]}), tmp_path / "m")
    assert not names(tmp_path)


@pytest.fixture
def fluid(tmp_path):
    return write(tmp_path / "old", {"__model__": legacy_dense(), **{n: record(array) for n, array in WEIGHTS.items()}})


@pytest.mark.parametrize(
    "arguments, written",
    [
        (["new"], "new.json"),
        (["new.pdmodel"], "new.pdmodel"),
        (["v1.5", "--format", "pdmodel"], "v1.5.pdmodel"),
        (["new/"], "new/model.json"),
    ],
)
def test_convert(tmp_path, monkeypatch, capsys, fluid, arguments, written):
    monkeypatch.chdir(tmp_path)
    assert main(["convert", str(fluid), *arguments]) == 0
    assert capsys.readouterr().out == f"{written}\n"
    assert loading.load(written).format == ("PIR" if written.endswith("json") else "ProgramDesc")
    assert_array_equal(load_program(written)(X), DENSE_OF_X)


@pytest.mark.parametrize(
    "arguments, cause",
    [
        (["m", "m"], "which is being converted"),
        (["m", "n.json", "--format", "pdmodel"], "contradicts"),
        (["m", "n.onnx"], "does not write ONNX"),
        (["o", "n"], "no saved"),
    ],
)
def test_convert_refuses_in_one_line_and_writes_nothing(tmp_path, monkeypatch, capsys, arguments, cause):
    monkeypatch.chdir(write(tmp_path, {"m.pdmodel": legacy_dense(), "m.pdiparams": PARAMETERS}))
    assert main(["convert", *arguments]) == 1
    assert cause in capsys.readouterr().err
    assert names(tmp_path) == ["m.pdiparams", "m.pdmodel"]
