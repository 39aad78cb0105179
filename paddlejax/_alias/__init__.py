"""Makes `paddle` another name for this package, here and in child processes."""

from __future__ import annotations

import importlib
import importlib.abc
import importlib.util
import os
import sys
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from paddlejax._alias.numpy1 import restore_numpy_names
from paddlejax._core.errors import PreconditionNotMet

# A child finds a small `paddle` package here, so it pays nothing until it imports that.
_PATH_ENTRY = str(Path(__file__).resolve().with_name("path"))


def install_as_paddle() -> None:
    """Make `import paddle`, and every `paddle.x.y`, give paddlejax's modules, here and in processes started later.

    Call it before anything imports a real Paddle. A second call changes nothing.
    """
    ours = sys.modules["paddlejax"]
    if (present := sys.modules.get("paddle")) not in (None, ours):
        raise PreconditionNotMet(
            f"another paddle is already imported ({present!r}); "
            "restart Python and call install_as_paddle() before anything imports it"
        )
    sys.modules["paddle"] = ours
    restore_numpy_names()
    if _ALIASES not in sys.meta_path:
        sys.meta_path.insert(0, _ALIASES)
    if _PATH_ENTRY not in sys.path:  # `multiprocessing` gives a spawned child this list in place of its own.
        sys.path.insert(1, _PATH_ENTRY)
    others = [entry for entry in os.environ.get("PYTHONPATH", "").split(os.pathsep) if entry not in ("", _PATH_ENTRY)]
    os.environ["PYTHONPATH"] = os.pathsep.join([_PATH_ENTRY, *others])


class _Aliases(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """Answers `import paddle.x` with the very module `paddlejax.x`."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name == "pip" and importlib.util.find_spec("setuptools"):
            # Before Python 3.12, setuptools cannot be imported after pip. Libraries get away with that order only
            # because Paddle has imported setuptools already.
            importlib.import_module("setuptools")
        if name.partition(".")[0] != "paddle" or not (real := importlib.util.find_spec(_our_name(name))):
            return None
        spec = ModuleSpec(name, self, origin=real.origin)
        spec.submodule_search_locations = real.submodule_search_locations
        return spec

    def exec_module(self, module: ModuleType) -> None:
        # Returning ours from `create_module` would let the import system overwrite its `__spec__`.
        ours = sys.modules[module.__name__] = importlib.import_module(_our_name(module.__name__))
        # Importing a submodule anew would bind it in its parent, over a function of the same name.
        for name, each in list(vars(ours).items()):
            if callable(each) and (hidden := sys.modules.get(f"{ours.__name__}.{name}")):
                sys.modules[f"{module.__name__}.{name}"] = hidden

    def get_code(self, name: str) -> CodeType | None:
        """What `-m paddle.x` runs."""
        real: Any = importlib.util.find_spec(_our_name(name))
        return real.loader.get_code(real.name)


def _our_name(name: str) -> str:
    return name.replace("paddle", "paddlejax", 1)


_ALIASES = _Aliases()
