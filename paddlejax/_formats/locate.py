"""Finds a saved program's files from a folder, a prefix or either file."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from pathlib import Path

from paddlejax._core.errors import InvalidArgument, NotFound

TRAINING_GRAPH = b'{"paddlejax_program":'  # How the program of our `static.save` starts.
_MODEL_SUFFIXES = (".json", ".pdmodel")
_FLUID_MODELS = ("__model__", "__model__.json", "model")
_FLUID_PARAMETERS = ("__params__", "params", "__parameters__", "__variables__", "weights")


def find_model(path: Path) -> Path:
    """The program file that `path` stands for."""
    prefix = path.with_suffix("") if path.suffix == ".pdiparams" else path
    named = [model for suffix in _MODEL_SUFFIXES if os.path.isfile(model := Path(f"{prefix}{suffix}"))]
    if os.path.isdir(path):
        return _model_in(path, fallback=named)  # `save("out")` beside a folder `out` is common.
    if os.path.exists(path) and path.name in _FLUID_PARAMETERS:
        return _model_in(path.parent)
    if os.path.exists(path) and prefix == path:
        return path
    if named:
        return named[0]
    if path.suffix in _MODEL_SUFFIXES or path.name == "__model__":
        raise missing(path)
    raise NotFound(f"no saved program at {path}: neither {prefix.name}.json nor {prefix.name}.pdmodel exists there")


def find_models(folder: Path) -> list[Path]:
    """Every program at any depth, with one in both formats counted once. Links are followed."""
    found, seen = [], set()
    for root, folders, names in os.walk(folder, followlinks=True):
        seen.add(os.path.realpath(root))
        folders[:] = sorted(x for x in folders if x[0] != "." and os.path.realpath(Path(root, x)) not in seen)
        paths = [path for name in sorted(names) if is_program(path := Path(root, name)) and not is_training_graph(path)]
        found += [path for path in paths if path.suffix != ".pdmodel" or path.with_suffix(".json") not in paths]
    return found


def is_program(path: Path) -> bool:
    """Whether the file goes by a program's name. macOS leaves `._` files in archives."""
    if path.name == "model":
        return holds_program(path)
    is_named = path.name in _FLUID_MODELS or path.suffix == ".pdmodel" or (path.suffix == ".json" and _is_pir(path))
    return is_named and not path.name.startswith("._") and not path.is_dir()


def holds_program(path: Path) -> bool:
    """Whether the file starts as a program does, whatever its name. A ProgramDesc starts with block 0."""
    head = _head(path) if path.is_file() else b""
    return bool(re.match(rb"(?s)\n.{1,5}\x08\0\x10|\{.*\"(base_code|regions|paddlejax_program)\"", head))


def find_parameters(model: Path, names: list[str]) -> Path:
    """The combined parameter file beside `model`, or its folder if each parameter has a file of its own."""
    combined = model.with_suffix(".pdiparams")
    for beside in combined, model.with_suffix(".pdparams"):
        if beside.exists():
            return beside
    for name in _FLUID_PARAMETERS:
        if name not in names and model.with_name(name).is_file():
            return model.with_name(name)
    if model.name in _FLUID_MODELS or any(os.path.exists(variable_file(model.parent, name)) for name in names[:1]):
        return model.parent
    return combined


def variable_file(folder: Path, name: str) -> Path:
    """The file of one parameter. Old names may hold slashes, but none may lead out of the folder."""
    relative = Path(name)
    if not name or "\0" in name or relative.anchor or ".." in relative.parts or len(name) > 255:
        raise InvalidArgument(f"{folder}: the parameter name {name!r} does not name a file inside the model's folder")
    return folder / relative


def missing(path: Path) -> NotFound:
    """The error for an absent file, which mentions the same model in the other format if that lies beside it."""
    is_program = path.suffix in _MODEL_SUFFIXES or path.name == "__model__"
    others = [path.with_suffix(suffix) for suffix in (*_MODEL_SUFFIXES, "") if is_program]
    beside = "".join(f", but {other.name} lies beside it: load that" for other in others if os.path.isfile(other))
    return NotFound(f"{path}: the file does not exist{beside}")


def _model_in(folder: Path, fallback: Sequence[Path] = ()) -> Path:
    models = [folder / name for name in _FLUID_MODELS if (folder / name).is_file()][:1]
    if not models:
        found = [*filter(_is_pir, sorted(folder.glob("*.json"))), *sorted(folder.glob("*.pdmodel"))]
        found = [path for path in found if not is_training_graph(path)]
        # One model in both formats counts once. macOS leaves `._` files in archives.
        models = list({path.stem: path for path in reversed(found) if not path.name.startswith("._")}.values())
    if not (models := models or list(fallback[:1])):
        raise NotFound(f"{folder}: the folder holds no saved program (__model__, *.pdmodel or a PIR *.json)")
    if len(models) > 1:
        raise InvalidArgument(f"{folder}: it holds several programs; name one of {sorted(p.name for p in models)}")
    return models[0]


def _is_pir(path: Path) -> bool:
    """Tells a program from the `config.json` beside it."""
    if path.with_suffix(".pdiparams").exists():
        return True
    head = _head(path) if path.is_file() else b""
    return b'"base_code"' in head or b'"regions"' in head  # Keys come in any order.


def is_training_graph(path: Path) -> bool:
    """Whether our `static.save` wrote it."""
    return os.path.isfile(path) and _head(path).startswith(TRAINING_GRAPH)


def _head(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(256)
