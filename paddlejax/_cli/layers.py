"""A Layer that the command line names as `file.py:name` or `module:name`."""

from __future__ import annotations

import importlib
import importlib.util
import inspect
import operator
import os
import sys
import warnings
from collections.abc import Callable
from pathlib import Path
from types import ModuleType

import paddlejax
from paddlejax._alias import install_as_paddle
from paddlejax._core.errors import InvalidArgument, InvalidType, NotFound
from paddlejax.nn import Layer


def is_named_by(text: str) -> bool:
    """Whether it names Python code, and not a saved program."""
    if text.endswith(".py"):
        raise InvalidArgument(f"say which Layer in the file is meant, as in {text}:Net")
    source, _, name = text.rpartition(":")
    return _is_dotted(name) and (source.endswith(".py") or _is_dotted(source)) and not os.path.exists(text)


def _is_dotted(text: str) -> bool:
    return all(part.isidentifier() for part in text.split("."))


def imported(text: str, written: Path) -> Layer:
    """The Layer itself, or what its class or factory makes. Its source must not be the file that is to be `written`."""
    source, _, name = text.rpartition(":")
    install_as_paddle()
    module = _from_file(Path(source)) if source.endswith(".py") else _from_name(source)
    files = [vars(each).get("__file__") for each in list(sys.modules.values()) if type(each) is ModuleType]
    if os.path.realpath(written) in map(os.path.realpath, filter(None, files)):
        raise InvalidArgument(f"{written} is part of the model's own source; choose another folder")
    try:
        found = operator.attrgetter(name)(module)
    except AttributeError:
        raise NotFound(f"{source} has no {name!r}") from None
    if callable(found) and not isinstance(found, Layer):
        if problem := _refusal(found, 0):
            raise InvalidArgument(f"{text}: {problem}; name a function without arguments that makes the Layer")
        found = found()
    if not isinstance(found, Layer):
        raise InvalidType(f"{text} must be a Layer or make one, got {type(found).__name__}")
    return found


def _from_file(path: Path) -> ModuleType:
    if not path.is_file():
        raise NotFound(f"{path}: there is no such file")
    folder, parts = path.resolve().parent, [path.stem]
    while (folder / "__init__.py").is_file():  # In a package, whose relative imports need its name.
        folder, parts = folder.parent, [folder.name, *parts]
    sys.path.insert(0, str(folder))
    if len(parts) > 1:
        sys.path.insert(1, str(path.resolve().parent))  # As for a script.
        return importlib.import_module(".".join(parts).removesuffix(".__init__"))
    name = path.stem if path.stem not in sys.modules else f"{path.stem}_of_the_model"
    spec = importlib.util.spec_from_file_location(name, path.resolve())
    assert spec and spec.loader
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _from_name(name: str) -> ModuleType:
    sys.path.insert(0, os.getcwd())  # As for `python -m`.
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):  # The model's own import failed, and its traceback says where.
            raise
        raise NotFound(f"there is no module {error.name!r}") from None


def _refusal(function: Callable[..., object], count: int) -> str:
    """Why it cannot be called with so many arguments, if it cannot."""
    try:
        inspect.signature(function).bind(*range(count))
    except TypeError as error:
        return str(error)
    return ""


def input_names(layer: Layer, count: int) -> list[str]:
    """The positional parameters of its `forward`, with `count` numbered ones for `*args`."""
    names = []
    for name, each in inspect.signature(layer.forward).parameters.items():
        if each.kind is each.VAR_POSITIONAL:
            names += [f"{name}{n}" for n in range(count)]
        elif each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD):
            names.append(name)
    return names


def check_input_count(layer: Layer, count: int) -> None:
    if problem := _refusal(layer.forward, count):
        raise InvalidArgument(f"{type(layer).__name__}.forward does not take {count} input(s): {problem}")


def load_weights(layer: Layer, path: Path) -> None:
    """Raises unless the file has each of the layer's weights, and no others."""
    if not path.is_file():
        raise NotFound(f"{path}: there is no such file")
    if not isinstance(state := paddlejax.load(os.fspath(path)), dict):
        raise InvalidArgument(f"{path}: it holds a {type(state).__name__}, not a state dict")
    try:
        with warnings.catch_warnings(action="ignore"):
            missing, unused = layer.set_state_dict(state)
    except (AssertionError, TypeError, ValueError) as error:  # A dtype that differs, or a value that is no array.
        raise InvalidArgument(f"{path} does not fit {type(layer).__name__}: {error}") from None
    faults = {
        "missing": [key for key in missing if key not in state],
        "of another shape": [key for key in missing if key in state],
        "unknown": [key for key in unused if key not in missing],
    }
    if found := [f"{len(keys)} {how}, such as {keys[0]!r}" for how, keys in faults.items() if keys]:
        raise InvalidArgument(f"{path} does not fit {type(layer).__name__}; keys: {'; '.join(found)}")
