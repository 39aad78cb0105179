"""What lets libraries that pin old releases run beside us."""

from importlib import metadata

import pytest
from small_programs import python

from paddlejax._cli import doctor, main


@pytest.fixture
def installed(monkeypatch):
    versions = {}

    def version(name):
        if name not in versions:
            raise metadata.PackageNotFoundError(name)
        return versions[name]

    monkeypatch.setattr(metadata, "version", version)
    monkeypatch.setattr(doctor, "run_check", lambda: None)
    return versions


def test_doctor_names_a_conflict_and_its_remedy(installed, capsys):
    installed |= {"paddleseg": "2.8.0", "numpy": "2.3.5", "opencv-python": "4.6.0.66"}
    assert main(["doctor"]) == 0
    conflict, remedy = capsys.readouterr().out.splitlines()
    assert conflict.startswith("paddleseg needs opencv-python<5,>=4.10, and 4.6.0.66 is installed. Older ones")
    assert remedy.endswith(f"--override {doctor.RECIPES / 'paddleseg.txt'}")


def test_doctor_checks_a_library_that_is_not_installed_on_request(installed, capsys):
    assert main(["doctor", "PaddleRec"]) == 0
    assert "paddlerec needs six, and it is not installed." in capsys.readouterr().out
    assert main(["doctor", "nothing"]) == 1 and "no recipe for nothing" in capsys.readouterr().err


def test_code_that_runs_as_paddle_finds_what_numpy_has_removed(tmp_path):
    code = "import numpy as np; print(np.int is int, np.product([2, 3]), np.sctypes['float'][1], hasattr(np, 'absent'))"
    assert python("-m", "paddlejax", "-c", code, cwd=tmp_path).stdout == "True 6 <class 'numpy.float32'> False\n"
