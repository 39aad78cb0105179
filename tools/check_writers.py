"""Have real Paddle run what our writers save, and compare its answers with those of the original.

    python tools/check_writers.py PYTHON [PYTHON ...] [--models FOLDER ...] [--builder FILE] [--loaders LOADER ...]

Each PYTHON has a real Paddle installed. Every model is saved in both formats, read back by us, and given to each Paddle
that reads the format. By default these are the programs of `tests/formats/sample_programs.py`.

A FOLDER is a saved program or holds some, at any depth, loose or packed as `program.tar.xz`. A model is fed random
inputs and compared with our answer, unless these files lie beside it:

case.json  `model`, `params` (null for a file per variable), `tolerance`, and `runs`, each with the `lod` of its inputs
case.npz   RUN/in/NAME and RUN/out/INDEX

A builder FILE is Paddle code whose `MODELS` maps a name to a layer's factory and a function that, given a RandomState
and 0 or 1, makes the inputs of that run by name. Each layer is saved by our `jit.save`, with unknown sizes wherever the
two runs differ, and compared with its answers in our dynamic mode.
"""

from __future__ import annotations

import argparse
import functools
import json
import select
import subprocess
import sys
import tarfile
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import built_models
import numpy as np

from paddlejax import jit
from paddlejax._core.errors import PaddleError, Unimplemented
from paddlejax._formats import loading, saving
from paddlejax._formats.saved import SavedProgram
from paddlejax.inference._loaded import LoadedProgram, LoDArray

ROOT = Path(__file__).resolve().parents[1]
LOADERS = ("predictor", "optimised", "jit", "static")
VERSION = "import importlib.metadata as m; print(m.version('paddlepaddle'))"
PATIENCE = 120  # Seconds for one model.


class Case(NamedTuple):
    save: Callable[[Path, str], object]  # Takes a prefix and a format.
    names: list[str]  # Of the inputs.
    inputs: list[list[np.ndarray]]  # For each run.
    lods: list[dict[str, Any]]
    expected: list[np.ndarray]  # Of all runs, end to end.
    tolerance: float = 1e-4


class Paddle:
    """One process for many models, started again after a crash."""

    def __init__(self, python: str) -> None:
        self.command = [python, str(ROOT / "tools" / "paddle_worker.py")]
        self.version = subprocess.check_output([python, "-c", VERSION], text=True).strip()
        self.process: Any = None

    def reads(self, format: str, loader: str) -> bool:
        is_old = self.version.startswith("2.")
        return not is_old if format == "json" else is_old or loader in ("predictor", "optimised")

    def run(self, loader: str, model: Path, case: Case) -> list[np.ndarray]:
        pipes: Any = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "text": True}
        self.process = self.process or subprocess.Popen(self.command, **pipes)
        arrays: Any = {f"{run}/{n}": array for run, feeds in enumerate(case.inputs) for n, array in enumerate(feeds)}
        np.savez(model.with_name("inputs.npz"), **arrays)
        print(json.dumps([loader, str(model), case.names, case.lods]), file=self.process.stdin, flush=True)
        if not (
            select.select([self.process.stdout], [], [], PATIENCE)[0] and (reply := self.process.stdout.readline())
        ):
            self.stop()
            raise RuntimeError("Paddle crashed or hung")
        if error := json.loads(reply):
            raise RuntimeError(" ".join(error.split())[-500:])
        return list(np.load(model.with_name("outputs.npz")).values())

    def stop(self) -> None:
        if self.process:
            self.process.kill()
            self.process.communicate()
            self.process = None


def our_answers(saved: SavedProgram, inputs: list[list[np.ndarray]], lods: list[dict[str, Any]]) -> list[np.ndarray]:
    program, answers = LoadedProgram(saved, "program"), []
    for arrays, lod in zip(inputs, lods):
        outputs = program(*(LoDArray(array, lod.get(feed.name, ())) for feed, array in zip(saved.feeds, arrays)))
        answers += outputs if type(outputs) is tuple else [outputs]
    return [each.array if isinstance(each, LoDArray) else each for each in answers]


def saved_case(saved: SavedProgram, *rest: Any) -> Case:
    return Case(functools.partial(saving.save, saved), [feed.name for feed in saved.feeds], *rest)


def built_case(name: str, factory: Any, make: Any, *_: Any) -> Case:
    layer, specs, runs = built_models.build(name, factory, make)
    expected = [each for run in runs for each in built_models.answers(layer, run)]

    def save(prefix: Path, format: str) -> None:
        jit.save(layer, prefix, specs, format=format)

    return Case(save, list(runs[0]), [list(run.values()) for run in runs], [{}] * len(runs), expected)


def answered_by_us(saved: SavedProgram, inputs: list[list[np.ndarray]]) -> Case:
    return saved_case(saved, inputs, [{}] * len(inputs), our_answers(saved, inputs, [{}] * len(inputs)))


def random_input(declared: Any, size: int) -> np.ndarray:
    random = np.random.default_rng(1)
    shape = [n if n >= 0 else size if axis else 2 for axis, n in enumerate(declared.shape)]
    return (random.normal(size=shape) if declared.dtype.kind == "f" else random.integers(0, 2, shape)).astype(
        declared.dtype
    )


def read_case(folder: Path, size: int) -> Case:
    with tempfile.TemporaryDirectory() as unpacked:
        files = folder
        if (folder / "program.tar.xz").exists():
            with tarfile.open(folder / "program.tar.xz") as archive:
                archive.extractall(files := Path(unpacked), filter="data")
        if not (folder / "case.json").exists():
            saved = loading.load(files)
            return answered_by_us(saved, [[random_input(feed.type, size) for feed in saved.feeds]])
        spec, arrays = json.loads((folder / "case.json").read_text()), np.load(folder / "case.npz")
        saved = loading.load(files / spec["model"], spec["params"] and files / spec["params"])
    runs = range(len(spec["runs"]))
    inputs = [[arrays[f"{run}/in/{feed.name}"] for feed in saved.feeds] for run in runs]
    expected = [arrays[f"{run}/out/{n}"] for run in runs for n in range(len(saved.output_names))]
    return saved_case(saved, inputs, [run["lod"] for run in spec["runs"]], expected, spec["tolerance"])


def cases(folders: list[Path], builder: Path | None, size: int) -> Iterator[tuple[str, Callable[[], Case]]]:
    for root in folders:
        patterns = ("case.json", "program.tar.xz", "__model__", "*.pdmodel", "*.pdiparams")
        for folder in sorted({file.parent for pattern in patterns for file in root.rglob(pattern)}) or [root]:
            yield folder.name, functools.partial(read_case, folder, size)
    if builder:
        for name, model in built_models.read_builder(builder).items():
            yield name, functools.partial(built_case, name, *model)
    elif not folders:
        sys.path.insert(0, str(ROOT / "tests" / "formats"))
        from sample_programs import INPUTS, SAMPLES, program

        for name, build in SAMPLES.items():
            yield name, functools.partial(answered_by_us, program(build), [[x] for x in INPUTS])


def difference(actual: list[np.ndarray], case: Case) -> str:
    """The first way in which the answers are wrong. The tolerance is a share of an output's largest magnitude."""
    if len(actual) != len(case.expected):
        return f"{len(actual)} outputs, expected {len(case.expected)}"
    for got, want in zip(actual, case.expected):
        if (got.dtype, got.shape) != (want.dtype, want.shape):
            return f"an output is {got.dtype}{list(got.shape)}, expected {want.dtype}{list(want.shape)}"
        scale = (np.abs(want[np.isfinite(want)]).max(initial=0) or 1) if want.dtype.kind in "fc" else 0
        if not (np.allclose(got, want, 0, case.tolerance * scale, True) if scale else np.array_equal(got, want)):
            return f"an output is off by {np.abs(got * 1.0 - want).max() / (scale or 1):.1e}"
    return ""


def verdicts(case: Case, format: str, paddles: list[Paddle], loaders: list[str]) -> Iterator[tuple[str, str]]:
    """Each reader, with what is wrong."""
    with tempfile.TemporaryDirectory() as folder:
        case.save(Path(folder, "model"), format)
        model = Path(folder, f"model.{format}")
        readers: dict[str, Any] = {"paddlejax": lambda: our_answers(loading.load(model), case.inputs, case.lods)}
        for paddle in paddles:
            for loader in loaders:
                if paddle.reads(format, loader) and not (loader == "jit" and any(case.lods)):
                    readers[f"Paddle {paddle.version} {loader}"] = functools.partial(paddle.run, loader, model, case)
        for reader, run in readers.items():
            try:
                yield reader, difference(run(), case)
            except (PaddleError, RuntimeError) as error:
                yield reader, str(error)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("pythons", nargs="*", metavar="PYTHON")
    parser.add_argument("--models", nargs="+", default=[], type=Path, metavar="FOLDER")
    parser.add_argument("--builder", type=Path, metavar="FILE")
    parser.add_argument("--loaders", nargs="+", default=LOADERS[:1], choices=LOADERS, help="default: predictor")
    parser.add_argument("--formats", nargs="+", default=["json", "pdmodel"], choices=["json", "pdmodel"])
    parser.add_argument("--size", type=int, default=64, help="for unknown sizes other than the batch")
    parser.add_argument("-k", default="", metavar="TEXT", help="only the models whose name holds TEXT")
    options = parser.parse_args()
    paddles, tried, passed = list(map(Paddle, options.pythons)), Counter[str](), Counter[str]()
    refused = 0
    try:
        for name, read in cases(options.models, options.builder, options.size):
            if options.k not in name:
                continue
            try:
                case = read()
            except Unimplemented as error:
                print(f"SKIPPED {name}: {error}", flush=True)
                continue
            for format in options.formats:
                try:
                    for reader, problem in verdicts(case, format, paddles, options.loaders):
                        tried[f".{format} in {reader}"] += 1
                        passed[f".{format} in {reader}"] += not problem
                        if problem:
                            print(f"FAILED {name} as .{format} in {reader}: {problem}", flush=True)
                except PaddleError as error:
                    refused += 1
                    print(f"REFUSED {name} as .{format}: {error}", flush=True)
    finally:
        for paddle in paddles:
            paddle.stop()
    for reader in sorted(tried):
        print(f"{reader}: {passed[reader]} of {tried[reader]} match")
    return int(not tried or refused > 0 or passed.total() < tried.total())


if __name__ == "__main__":
    sys.exit(main())
