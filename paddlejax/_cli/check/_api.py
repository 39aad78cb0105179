"""Judges a use of Paddle's API by looking at this package."""

from __future__ import annotations

import ast
import functools
import importlib
import inspect
from collections.abc import Iterator, Mapping
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

import paddlejax
from paddlejax._compat.missing import CLASSES, MISSING
from paddlejax._compat.paths import Refused
from paddlejax.nn.layer import _applies
from paddlejax.tensor import _exports

# Patterns are of names below `paddle`. These rows apply to names that we have; see docs/differences.md.
_DIFFERENCES = {
    "seed": "a seed gives other random numbers than in Paddle; load the same weights to compare runs",
    "nonzero unique masked_select multinomial poisson bincount histogram vision.ops.nms optimizer.LBFGS "
    "linalg.cholesky linalg.inv linalg.solve linalg.lstsq": "it waits for its inputs, and so splits a compiled step",
    "*_dlpack from_numpy as_complex as_real": "it copies, so the result shares no memory with its input",
    "linalg.eig": "the eigenvectors have no gradient",
    "nn.SpectralNorm": "its gradient differs by a few percent; that of nn.utils.spectral_norm agrees",
    "nn.functional.ctc_loss nn.CTCLoss": "the range of the labels is not checked",
}
# These are hints for names that we lack.
_NO_MEANING = {
    "*cpp_extension* *custom_op* *load_op_meta*": "C++ ops cannot run on JAX; use interop.as_paddle_function",
    "*_C_ops* *.libpaddle* *.core.eager* *.core.ops* pir*": "this is Paddle's C++ core; call the public function",
    "*Stream *_stream *stream_guard *.Event *CUDAGraph* *.graphs": "XLA schedules the device's work; remove it",
    "*XPU* *IPU* *NPU* *Ipu* *.xpu": "JAX has no backend for this hardware",
    "*tensorrt* *cinn* *.passes *apply_pass*": "XLA does the compiling; remove it",
    "*fused_* *.Fused*": "XLA fuses ops by itself; use the plain layers or functions",
}

Problem = tuple[str, str, str]  # Its kind, its subject and a hint.


class Use(NamedTuple):
    """A dotted name in the code, with the `call` of it or the `module` that its import needs."""

    line: int
    name: str
    call: ast.Call | None = None
    module: str | None = None


class _Missing(NamedTuple):
    hint: str


def problems(use: Use) -> Iterator[Problem]:
    """What is unsupported or differs in one use."""
    is_importable = use.module is None or _module(use.module) is not None
    found = _resolve(use.name)
    if isinstance(found, _Missing):
        yield "unsupported", use.name, found.hint
    elif not is_importable:
        yield "unsupported", str(use.module), f"there is no such module; import {use.name} from its public home"
    elif use.call:
        if hint := _row(_DIFFERENCES, use.name):
            yield "differs", use.name, hint
        yield from _keywords(use.name, found, use.call)


@functools.cache
def missing_members() -> dict[str, str]:
    """The full names of the methods that we lack, by their own. A name of one word could be anything's."""
    return {name: f"{owner}.{name}" for owner in CLASSES for name in MISSING[owner] if "_" in name}


def exports(module: str) -> list[str]:
    """The names that `from module import *` binds."""
    found = _module(module)
    return [name for name in getattr(found, "__all__", dir(found)) if name[0] != "_"]


def _keywords(name: str, function: Any, call: ast.Call) -> Iterator[Problem]:
    accepted, old = _accepted(name), getattr(function, "_old", None)
    for keyword in call.keywords:
        if keyword.arg is None or accepted is None:
            continue
        if keyword.arg not in accepted:
            own = ", ".join(inspect.signature(function).parameters) or "nothing"
            yield "unsupported", f"{name}({keyword.arg}=)", f"there is no such argument; it takes {own}"
        elif old and old.names.get(keyword.arg) == "!" and isinstance(keyword.value, ast.Constant):
            default = old.signature.parameters[keyword.arg].default
            if keyword.value.value != default:
                yield "unsupported", f"{name}({keyword.arg}=)", f"it is supported only as {default!r}"


@functools.cache
def _accepted(name: str) -> set[str] | None:
    """The keywords that a callable takes, with their aliases, or None if it may take any."""
    try:
        parameters = inspect.signature(function := _resolve(name)).parameters
    except (TypeError, ValueError):
        return None
    if any(each.kind is each.VAR_KEYWORD for each in parameters.values()):
        return None
    own = set(parameters)
    if inspect.isclass(function) and issubclass(function, _applies.Applies):
        return own | {alias for alias, target in _applies._ALIASES.items() if target in own}
    if hasattr(function, "__wrapped__"):  # As by `with_aliases`.
        return own | {"out"} | {alias for alias, targets in _exports._ALIASES.items() if own.intersection(targets)}
    return own


@functools.cache
def _module(name: str) -> Any:
    if "__" in name:  # Importing `__main__` could run it.
        return None
    try:
        return importlib.import_module(name.replace("paddle", "paddlejax", 1))
    except ImportError:
        return None


@functools.cache
def _resolve(name: str) -> Any:
    """Our object of that name, or what is missing. Only modules and classes are looked into."""
    path, _, last = name.rpartition(".")
    if not path:
        return paddlejax
    if isinstance(parent := _resolve(path), _Missing):
        return _Missing(_row(_NO_MEANING, name) or parent.hint)
    if not inspect.ismodule(parent) and not inspect.isclass(parent):
        return None
    try:
        found = getattr(parent, last)
        return _Missing(found._advice) if inspect.isclass(found) and issubclass(found, Refused) else found
    except (AttributeError, ImportError) as error:
        advice = str(error).partition("; ")[2]  # Fluid's modules name the replacement.
    hint = _row(_NO_MEANING, name) or advice or _elsewhere(last) or f"{name} is missing; replace it or avoid this path"
    return _module(name) or _Missing(hint)


def _elsewhere(name: str) -> str | None:
    homes = "paddle", "paddle.nn", "paddle.nn.functional", "paddle.linalg", "paddle.static", "paddle.io", "paddle.jit"
    return next((f"try {home}.{name}" for home in homes if name in exports(home)), None)


def _row(table: Mapping[str, str], name: str) -> str | None:
    name = name.removeprefix("paddle.")
    return next((hint for row, hint in table.items() if any(fnmatchcase(name, each) for each in row.split())), None)
