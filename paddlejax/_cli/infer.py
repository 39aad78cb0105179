"""Run a saved program on .npy or .npz files, or time it on random inputs."""

from __future__ import annotations

import argparse
import os
import statistics
import time
from collections.abc import Callable, Container, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from paddlejax._cli import arrays
from paddlejax._cli.options import by_input, named_integers
from paddlejax._core import settings
from paddlejax._core.errors import InvalidArgument
from paddlejax._engine.passes import precision
from paddlejax.device import get_device
from paddlejax.inference._loaded import LoadedProgram, LoDArray, TensorSpec, load_program
from paddlejax.inference._shapes import random_array

_RUNS, _TOLERANCE = 10, 1e-4


def declare(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", help="its folder, its prefix or either of its files")
    add("inputs", metavar="INPUT", nargs="*", help="FILE.npy in order, NAME=FILE.npy or FILE.npz; random without any")
    add("-o", "--output", metavar="FILE", type=Path, help="write the outputs to a .npy or .npz file")
    add(
        "--params", metavar="FILE", help="the parameter file, if it has an unusual name; MODEL is then the program file"
    )
    sized: dict[str, Any] = {"action": "append", "default": [], "type": named_integers}
    add("--shape", metavar="[NAME=]1,3,64,64", help="the shape of a random input", **sized)
    add("--lod", metavar="[NAME=]0,2,5", help="the offsets of an input's sequences; repeat it for each level", **sized)
    add(
        "--expect",
        metavar="FILE",
        type=Path,
        help="compare the outputs with a .npy or .npz file; status 1 if they differ",
    )
    add(
        "--tolerance",
        metavar="T",
        type=float,
        help=f"the error allowed, as a share of an output's largest value (default: {_TOLERANCE})",
    )
    add("--precision", choices=precision.NAMES, help="that of convolutions and matrix products")
    add("--runs", metavar="N", type=int, help=f"time N compiled runs (default: {_RUNS} on random inputs, else none)")


def execute(args: argparse.Namespace) -> int:
    if args.inputs and args.shape:
        raise InvalidArgument("--shape is for random inputs, and files were given")
    if (runs := (0 if args.inputs else _RUNS) if args.runs is None else args.runs) < 0:
        raise InvalidArgument(f"--runs must not be negative, got {runs}")
    if args.tolerance is not None and not (args.expect and args.tolerance >= 0):
        raise InvalidArgument("--tolerance goes with --expect, and must not be negative")
    expected = args.expect and arrays.read(args.expect)
    if args.output:
        arrays.check_target(args.output)
    program, loading_ms = _timed(lambda: load_program(args.model, args.params, precision=args.precision))
    names = [spec.name for spec in program.inputs]
    if args.expect and names and not args.inputs:
        raise InvalidArgument("--expect needs the inputs that gave those answers, and not random ones")
    lods = by_input("--lod", args.lod, names)
    if args.inputs:
        given = _from_files(args.inputs, names)
    else:
        shapes, rng = by_input("--shape", args.shape, names), np.random.default_rng(0)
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
    if not args.expect:
        return 0
    wanted = _by_output(args.expect, expected, [spec.name for spec in program.outputs], outputs)
    tolerance = _TOLERANCE if args.tolerance is None else args.tolerance
    verdicts = {name: arrays.compared(outputs[name], array, tolerance) for name, array in wanted.items()}
    for name, (agrees, detail) in verdicts.items():
        print(f"{'agrees' if agrees else 'differs':<12}{name!r}: {detail}")
    for name in [name for name in outputs if name not in wanted]:
        print(f"{'unchecked':<12}{name!r}: {args.expect} does not have it")
    return int(not all(agrees for agrees, _ in verdicts.values()))


def _by_output(
    path: Path, expected: np.ndarray | dict[str, np.ndarray], names: list[str], outputs: Container[str]
) -> dict[str, np.ndarray]:
    """By name or, since each format and `np.savez` have names of their own, else in order."""
    named = expected if isinstance(expected, dict) else {"": expected}
    if named and all(name in outputs for name in named):
        return named
    if len(named) != len(names) or any(name in outputs for name in named):
        got = list(named) if isinstance(expected, dict) else "one array"
        raise InvalidArgument(f"{path}: it holds {got}, but the outputs are {names}")
    return dict(zip(names, named.values()))


def _time_steady_state(program: LoadedProgram, feeds: Sequence[Any], runs: int) -> None:
    if settings.engine() == "auto":  # It compiles in the background, and would go on using the host meanwhile.
        program = LoadedProgram(program._saved, program._title, precision=program._precision)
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
    return random_array(spec.name, shape, spec.dtype, rng)


def _summary(array: np.ndarray) -> str:
    extent = f", from {array.min():.6g} to {array.max():.6g}" if array.size and array.dtype.kind in "iuf" else ""
    return f"{array.dtype}{list(array.shape)}{extent}"
