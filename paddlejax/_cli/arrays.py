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


@np.errstate(all="ignore")
def compared(got: np.ndarray, want: np.ndarray, tolerance: float) -> tuple[bool, str]:
    """Whether they agree, and how well. Integers must be equal, and so must NaNs and infinities."""
    if got.shape != want.shape or got.dtype != want.dtype:
        return False, f"it is {got.dtype}{list(got.shape)}, and should be {want.dtype}{list(want.shape)}"
    if got.dtype.kind in "biu":
        wrong, detail = got != want, "equal"
    else:
        got, want = (each.astype(np.complex128 if each.dtype.kind == "c" else np.float64) for each in (got, want))
        finite = np.isfinite(want)
        error, scale = np.abs(got - want), np.abs(want).max(initial=0, where=finite)
        wrong = np.where(finite, ~(error <= tolerance * scale), (got != want) & ~(np.isnan(got) & np.isnan(want)))
        detail = f"the largest error is {error.max(initial=0, where=finite):.3g}, in values up to {scale:.3g}"
    if not wrong.any():
        return True, detail
    first = tuple(np.argwhere(wrong)[0].tolist())
    found = f"{wrong.sum()} of {wrong.size} elements, first at {list(first)}: {got[first]:.7g} for {want[first]:.7g}"
    return False, found if got.dtype.kind in "biu" else f"{found}; {detail}"
