"""Arrays in `.npy` and `.npz` files, without pickles."""

from __future__ import annotations

import zipfile
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from paddlejax._core.errors import InvalidArgument, NotFound
from paddlejax._core.files import replacing


def read(path: Path) -> np.ndarray | dict[str, np.ndarray]:
    """The array of a `.npy` file, or those of a `.npz` file by name."""
    if not path.is_file():
        raise NotFound(f"{path}: there is no such file")
    with path.open("rb") as file:
        if not file.read(6).startswith((b"\x93NUMPY", b"PK")):
            raise InvalidArgument(f"{path}: it is not a .npy or .npz file")
        file.seek(0)
        try:
            loaded = np.load(file, allow_pickle=False)
            return loaded if isinstance(loaded, np.ndarray) else dict(loaded)
        except Exception as error:  # NumPy, zipfile and zlib each have their own.
            raise InvalidArgument(f"{path}: it cannot be read: {error}") from None


def check_target(path: Path) -> None:
    """Refuse, before any work, a place that `write` could not use."""
    if path.suffix not in (".npy", ".npz"):
        raise InvalidArgument(f"{path}: the output's name must end in .npy or .npz")
    if not path.parent.is_dir():
        raise NotFound(f"{path}: its folder does not exist")


def write(path: Path, arrays: Mapping[str, np.ndarray]) -> None:
    """Replace `path` with the arrays, or leave it as it was."""
    if path.suffix == ".npy" and len(arrays) != 1:
        raise InvalidArgument(f"{path}: a .npy file holds one array; use .npz for {list(arrays)}")
    with replacing(path) as file:
        if path.suffix == ".npy":
            np.save(file, next(iter(arrays.values())), allow_pickle=False)
            return
        with zipfile.ZipFile(file, "w") as archive:  # `np.savez` would take an output called "file" for its argument.
            for name, array in arrays.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.save(member, array, allow_pickle=False)
