"""Makes the modules of `table.py`. Each is empty until a name is asked for, so none slows `import paddlejax`."""

from __future__ import annotations

import functools
import importlib
import sys
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import module_from_spec
from types import ModuleType
from typing import Any

from paddlejax._compat.missing import MISSING, absence
from paddlejax._compat.table import PATHS, REFUSED
from paddlejax._core import imports
from paddlejax._core.errors import Unimplemented

_IMPORTED_LATER = ("amp", "distributed", "distribution", "hapi", "incubate", "quantization")  # Each announces itself.


class Refused:
    """The base of what can be imported and subclassed, but not used."""

    _advice: str

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        raise Unimplemented(self._advice)


def add_paths(package: str) -> None:
    """Put in place the paths below `package`, which has been imported."""
    own = package.partition(".")[2]
    for path in dict.fromkeys([*PATHS, *(path for paths, _, _ in REFUSED for path in paths.split())]):
        root = path.partition(".")[0]
        if own == (root if root in _IMPORTED_LATER else ""):
            vars(_module(f"paddlejax.{path}"))["__getattr__"] = functools.partial(_find, path)
    for path in (owner.removeprefix("paddle.") for owner in MISSING):
        if module := sys.modules.get(f"paddlejax.{path}"):
            vars(module).setdefault("__getattr__", functools.partial(_find, path))


def _module(name: str) -> ModuleType:
    if name not in sys.modules:
        above, _, last = name.rpartition(".")
        parent = vars(_module(above))
        parent.setdefault("__path__", [])
        sys.modules[name] = module_from_spec(ModuleSpec(name, None, is_package=True))
        parent.setdefault(last, sys.modules[name])  # A function of that name, such as `amp.auto_cast`, stays.
    return sys.modules[name]


def _source(path: str) -> ModuleType:
    return importlib.import_module("paddlejax" if path == "." else f"paddlejax.{path}")


def _find(path: str, name: str) -> Any:
    if not name.startswith("__"):
        for paths, names, advice in REFUSED:
            if name in names.split() and path in paths.split():
                return _refused(name, advice)
        for source in PATHS.get(path, "").split():
            alias, _, target = source.rpartition("=")
            home, _, attribute = target.partition(":")
            if alias == "__getattr__":
                return getattr(_source(home), attribute)(name)
            if alias in ("", name) and (attribute or name) in (offered := vars(_source(home))):
                return offered[attribute or name]
        if (folders := vars(sys.modules[f"paddlejax.{path}"]).get("__path__")) and PathFinder.find_spec(name, folders):
            return _source(f"{path}.{name}")
    raise absence(f"paddle.{path}", name)


@functools.cache
def _refused(name: str, advice: str) -> type:
    return type(name, (Refused,), {"_advice": f"{name}: {advice}", "__doc__": f"Raises: {advice}."})


imports.listeners.append(add_paths)
