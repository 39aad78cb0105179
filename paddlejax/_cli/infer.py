"""Run a saved program on .npy or .npz files, or time it on random inputs."""

from __future__ import annotations

import argparse
import os
import statistics
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from paddlejax._cli import arrays
from paddlejax._core import settings
from paddlejax._core.errors import InvalidArgument
from paddlejax.device import get_device
from paddlejax.inference._loaded import LoadedProgram, LoDArray, TensorSpec, load_program

_RUNS = 10


def declare(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", help="its folder, its prefix or either of its files")
    add("inputs", metavar="INPUT", nargs="*", help="FILE.npy in order, NAME=FILE.npy or FILE.npz; random without any")
    add("-o", "--output", metavar="FILE", type=Path, help="write the outputs to a .npy or .npz file")
    add(
        "--params", metavar="FILE", help="the parameter file, if it has an unusual name; MODEL is then the program file"
    )
    sized: dict[str, Any] = {"action": "append", "default": [], "type": _named_integers}
    add("--shape", metavar="[NAME=]1,3,64,64", help="the shape of a random input", **sized)
    add("--lod", metavar="[NAME=]0,2,5", help="the offsets of an input's sequences; repeat it for each level", **sized)
    add("--runs", metavar="N", type=int, help=f"time N compiled runs (default: {_RUNS} on random inputs, else none)")


def execute(args: argparse.Namespace) -> None:
    if args.inputs and args.shape:
        raise InvalidArgument("--shape is for random inputs, and files were given")
    if (runs := (0 if args.inputs else _RUNS) if args.runs is None else args.runs) < 0:
        raise InvalidArgument(f"--runs must not be negative, got {runs}")
    if args.output:
        arrays.check_target(args.output)
    program, loading_ms = _timed(lambda: load_program(args.model, args.params))
    names = [spec.name for spec in program.inputs]
    lods = _by_input("--lod", args.lod, names)
    if args.inputs:
        given = _from_files(args.inputs, names)
    else:
        shapes, rng = _by_input("--shape", args.shape, names), np.random.default_rng(0)
        given = {spec.name: _random(spec, shapes[spec.name], lods[spec.name], rng) for spec in program.inputs}
    feeds = [LoDArray(array, lods[name]) for name, array in zip(names, program._in_order((), given))]
    results, first_ms = _timed(lambda: program._run(feeds))

    outputs = {}
    for spec, (array, lod) in zip(program.outputs, results):
        outputs[spec.name] = np.asarray(array)
        outputs |= {f"{spec.name}.lod{level}": np.array(offsets) for level, offsets in enumerate(lod)}
    if args.output:
        arrays.write(args.output, outputs)
    for role, named in (("input", given), ("output", outputs)):
        for name, array in named.items():
            print(f"{role:<12}{name!r}: {_summary(array)}")
    if runs:
        print(f"{'device':<12}{get_device()}\n{'load':<12}{loading_ms:,.1f} ms\n{'first run':<12}{first_ms:,.1f} ms")
        _time_steady_state(program, feeds, runs)


def _time_steady_state(program: LoadedProgram, feeds: Sequence[Any], runs: int) -> None:
    if settings.engine() == "auto":  # It compiles in the background, and would go on using the host meanwhile.
        program = LoadedProgram(program._saved, program._title)
        os.environ["PADDLEJAX_ENGINE"] = "xla"
        try:
            print(f"{'compile':<12}{_timed(lambda: program._run(feeds))[1]:,.1f} ms")
        finally:
            os.environ["PADDLEJAX_ENGINE"] = "auto"
    times = [_timed(lambda: program(*feeds))[1] for _ in range(runs)]
    title = "on the host" if settings.engine() == "host" else "compiled"
    print(f"{title:<12}{statistics.median(times):,.3f} ms, the median of {runs} runs; {min(times):,.3f} ms at best")


def _timed(work: Callable[[], Any]) -> tuple[Any, float]:
    start = time.perf_counter()
    return work(), (time.perf_counter() - start) * 1e3


def _named_integers(text: str) -> tuple[str, list[int]]:
    name, _, numbers = text.rpartition("=")
    parts = numbers.replace("x", ",").split(",")
    if not all(part.strip().isdecimal() for part in parts):
        raise argparse.ArgumentTypeError(f"expected whole numbers with commas between them, got {numbers!r}")
    return name, list(map(int, parts))


def _by_input(option: str, pairs: Iterable[tuple[str, Any]], names: list[str]) -> dict[str, list[Any]]:
    """The values of an option for each input. The name may be left out where there is only one."""
    grouped: dict[str, list[Any]] = {name: [] for name in names}
    for name, value in pairs:
        if (name := name or (names[0] if len(names) == 1 else "")) not in grouped:
            raise InvalidArgument(f"{option} needs NAME= with one of the inputs {names}, got {name!r}")
        grouped[name].append(value)
    return grouped


def _from_files(sources: Sequence[str], names: list[str]) -> dict[str, np.ndarray]:
    given: dict[str, np.ndarray] = {}
    for source in sources:
        name, _, path = ("", "", source) if os.path.exists(source) or "=" not in source else source.partition("=")
        loaded = arrays.read(Path(path))
        if isinstance(loaded, dict) and name:
            raise InvalidArgument(f"{path}: a .npz file names its arrays itself; leave out {name}=")
        if not isinstance(loaded, dict):
            if not (name := name or next((each for each in names if each not in given), "")):
                raise InvalidArgument(f"{path}: no input is left for it; the inputs are {names}")
            loaded = {name: loaded}
        if repeated := sorted(loaded.keys() & given.keys()):
            raise InvalidArgument(f"{path}: {repeated} were given already")
        given |= loaded
    return given


def _random(spec: TensorSpec, shapes: list[list[int]], lod: list[list[int]], rng: np.random.Generator) -> np.ndarray:
    assert spec.dtype is not None and spec.shape is not None
    shape = shapes[-1] if shapes else list(spec.shape)
    if shape[:1] == [-1]:
        shape[0] = lod[-1][-1] if lod else 1
    if -1 in shape:
        example = ",".join(str(64 if size < 0 else size) for size in shape)
        raise InvalidArgument(f"input {spec.name!r} has free sizes; choose them, as in --shape {spec.name}={example}")
    try:
        # Integers are often indices, and 0 and 1 are in the range of any table.
        return np.asarray(rng.integers(0, 2, shape) if spec.dtype.kind in "biu" else rng.random(shape), spec.dtype)
    except ValueError as error:
        raise InvalidArgument(f"input {spec.name!r} cannot have shape {shape}: {error}") from None


def _summary(array: np.ndarray) -> str:
    extent = f", from {array.min():.6g} to {array.max():.6g}" if array.size and array.dtype.kind in "iuf" else ""
    return f"{array.dtype}{list(array.shape)}{extent}"
