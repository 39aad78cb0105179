"""What an exported `model.py` needs beside its kernels. `ops/source.py` copies the functions that it uses."""

from __future__ import annotations

import zipfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import jax
import jax.numpy as jnp
import numpy as np


def load_params(path: Any = None) -> dict[str, Any]:
    """The weights by name, from `path` or from the `weights.npz` beside this file."""
    params = {}
    with zipfile.ZipFile(path or Path(__file__).with_name("weights.npz")) as archive:
        for member in archive.namelist():
            name, _, dtype = member.removesuffix(".npy").partition("@")
            with archive.open(member) as file:
                array = np.load(file, allow_pickle=False)
            params[unquote(name, errors="surrogatepass")] = jnp.asarray(array.view(dtype or array.dtype))
    return params


def _dtype(name: str) -> Any:
    """A 64-bit type is narrowed unless `jax_enable_x64` is on."""
    return jax.dtypes.canonicalize_dtype(name)


def _now(function: Callable[..., Any], /, *operands: Any, **attributes: Any) -> Any:
    """Shape arithmetic: it runs at once, under `jit` too, and gives NumPy arrays."""
    with jax.ensure_compile_time_eval():
        operands = operands if "xp" in attributes else jax.tree.map(jnp.asarray, operands)
        return jax.tree.map(np.asarray, function(*operands, **attributes))


def _exactly(shape: tuple[int, ...], name: str, array: Any) -> Any:
    if jnp.shape(array) != shape:
        raise ValueError(f"this export is for {name} of shape {shape}, got {jnp.shape(array)}")
    return jnp.asarray(array)


def _truth(condition: Any) -> Any:
    return jnp.reshape(condition, ()).astype(bool)


def _or_zeros(values: Sequence[Any], other_path: Callable[..., Any], *args: Any) -> tuple[Any, ...]:
    """Zeros stand in for the values that only the other path writes."""
    zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(other_path, *args))
    return tuple(zero if value is None else value for value, zero in zip(values, zeros))
