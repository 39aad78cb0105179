"""Finds a saved program's files from a folder, a prefix or either file."""

from __future__ import annotations

from pathlib import Path

from paddlejax.core.errors import InvalidArgument, NotFound

_MODEL_SUFFIXES = (".json", ".pdmodel")
_FLUID_MODELS = ("__model__", "__model__.json", "model")
_FLUID_PARAMETERS = ("__params__", "params", "__parameters__", "__variables__", "weights")


def find_model(path: Path) -> Path:
    """The program file that `path` stands for."""
    if path.is_dir():
        return _model_in(path)
    if path.is_file() and path.suffix != ".pdiparams" and path.name not in _FLUID_PARAMETERS:
        return path
    if path.name in _FLUID_PARAMETERS and path.is_file():
        return _model_in(path.parent)
    if path.suffix in _MODEL_SUFFIXES:
        raise missing(path)
    prefix = path.with_suffix("") if path.suffix == ".pdiparams" else path
    for suffix in _MODEL_SUFFIXES:
        if (model := Path(f"{prefix}{suffix}")).is_file():
            return model
    raise NotFound(f"no saved program at {path}: neither {prefix.name}.json nor {prefix.name}.pdmodel exists there")


def find_parameters(model: Path, names: list[str]) -> Path:
    """The combined parameter file beside `model`, or its folder if each parameter has a file of its own."""
    combined = model.with_suffix(".pdiparams")
    if combined.exists():
        return combined
    for name in _FLUID_PARAMETERS:
        if name not in names and model.with_name(name).is_file():
            return model.with_name(name)
    if model.name in _FLUID_MODELS or any(variable_file(model.parent, name).exists() for name in names[:1]):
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
    others = [path.with_suffix(suffix) for suffix in _MODEL_SUFFIXES if path.suffix in _MODEL_SUFFIXES]
    beside = "".join(f", but {other.name} lies beside it: load that" for other in others if other.is_file())
    return NotFound(f"{path}: the file does not exist{beside}")


def _model_in(folder: Path) -> Path:
    models = [folder / name for name in _FLUID_MODELS if (folder / name).is_file()][:1]
    if not models:
        found = [*filter(_is_pir, sorted(folder.glob("*.json"))), *sorted(folder.glob("*.pdmodel"))]
        # One model in both formats counts once. macOS leaves `._` files in archives.
        models = list({path.stem: path for path in reversed(found) if not path.name.startswith("._")}.values())
    if not models:
        raise NotFound(f"{folder}: the folder holds no saved program (__model__, *.pdmodel or a PIR *.json)")
    if len(models) > 1:
        raise InvalidArgument(f"{folder}: it holds several programs; name one of {sorted(p.name for p in models)}")
    return models[0]


def _is_pir(path: Path) -> bool:
    """Tells a program from the `config.json` beside it."""
    if path.with_suffix(".pdiparams").exists():
        return True
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return b'"base_code"' in file.read(256)
