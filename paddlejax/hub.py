"""Models from a repository's `hubconf.py`. That file is code, and runs: use only repositories that you trust."""

from __future__ import annotations

import builtins
import importlib.util
import os
import runpy
import sys
import zipfile
from pathlib import Path
from typing import Any

from paddlejax._core.errors import InvalidArgument, NotFound
from paddlejax._core.locks import locked
from paddlejax._core.staging import scratch_in
from paddlejax.io import _checkpoints
from paddlejax.utils import download

__all__ = ["help", "list", "load", "load_state_dict_from_url"]

HUB_DIR = os.path.expanduser("~/.cache/paddle/hub")
_SITES = {  # The address of a branch's archive, and the default branch.
    "github": ("https://github.com/{}/archive/{}.zip", "main"),
    "gitee": ("https://gitee.com/{}/repository/archive/{}.zip", "master"),
}


def list(repo_dir: str, source: str = "github", force_reload: bool = False) -> builtins.list[str]:
    """The entry points of `owner/name[:branch]` on github or gitee, or of a folder if `source` is "local"."""
    names = _hubconf(repo_dir, source, force_reload)
    return sorted(name for name, value in names.items() if callable(value) and not name.startswith("_"))


def help(repo_dir: str, model: str, source: str = "github", force_reload: bool = False) -> str | None:
    """The docstring of an entry point."""
    return _entry(_hubconf(repo_dir, source, force_reload), model).__doc__


def load(repo_dir: str, model: str, source: str = "github", force_reload: bool = False, **kwargs: Any) -> Any:
    """What an entry point returns for these arguments."""
    names = _hubconf(repo_dir, source, force_reload)
    if missing := [name for name in names.get("dependencies") or () if not importlib.util.find_spec(name)]:
        raise NotFound(f"{repo_dir} needs packages that are not installed: {', '.join(missing)}")
    return _entry(names, model)(**kwargs)


def load_state_dict_from_url(
    url: str,
    model_dir: str | None = None,
    check_hash: bool | str = False,
    file_name: str | None = None,
    map_location: str | None = None,
) -> Any:
    """Load a checkpoint, or a zip of one, that is kept in `model_dir`.

    `check_hash` is the file's MD5. `map_location="numpy"` gives arrays. A device's name does nothing, since tensors
    move to the device when they are used.
    """
    if check_hash is True:
        raise InvalidArgument("check_hash must be the file's MD5, or False")
    if map_location not in (None, "cpu", "gpu", "xpu", "npu", "numpy", "np"):
        raise AssertionError(f"map_location must be a kind of device or 'numpy', got {map_location!r}")
    home = os.getenv("PADDLE_HOME", os.path.join(os.getenv("XDG_CACHE_HOME", "~/.cache"), "paddle"))
    path = Path(model_dir or Path(home, "hub", "checkpoints"), file_name or download._file_name(url)).expanduser()
    download._ensure(url, path, check_hash or None)
    saved = download._decompress(str(path)) if zipfile.is_zipfile(path) else str(path)
    return _checkpoints.load(saved, return_numpy=map_location in ("numpy", "np"))


def _hubconf(repo: str, source: str, force_reload: bool) -> dict[str, Any]:
    if source != "local" and source not in _SITES:
        raise InvalidArgument(f"source must be 'github', 'gitee' or 'local', got {source!r}")
    folder = os.fspath(repo if source == "local" else _checkout(repo, source, force_reload))
    if not os.path.isfile(script := os.path.join(folder, "hubconf.py")):
        raise NotFound(f"{folder} has no hubconf.py")
    sys.path.insert(0, folder)
    try:
        return runpy.run_path(script, run_name="hubconf")
    finally:
        sys.path.remove(folder)


def _checkout(repo: str, source: str, force_reload: bool) -> Path:
    (address, default), (name, _, branch) = _SITES[source], repo.partition(":")
    if name.count("/") != 1:
        raise InvalidArgument(f"a repository is written owner/name[:branch], got {repo!r}")
    folder = Path(HUB_DIR, f"{name}_{branch or default}".replace("/", "_"))
    os.makedirs(HUB_DIR, exist_ok=True)
    with locked(folder):
        if force_reload or not folder.exists():
            with scratch_in(folder.parent) as scratch:
                fresh = download.get_path_from_url(address.format(name, branch or default), str(scratch / "new"))
                if folder.exists():
                    os.replace(folder, scratch / "outdated")
                os.replace(fresh, folder)
    return folder


def _entry(names: dict[str, Any], model: str) -> Any:
    if not isinstance(model, str):
        raise InvalidArgument(f"model must be the name of an entry point, got {model!r}")
    if not callable(names.get(model)):
        raise NotFound(f"hubconf.py has no entry point {model!r}")
    return names[model]
