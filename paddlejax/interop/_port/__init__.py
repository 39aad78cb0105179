"""Ports a Layer to Flax source. See "The port" in docs/architecture.md."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO

import jax
import numpy as np
import orbax.checkpoint as ocp
from flax import nnx

from paddlejax._core.errors import InvalidArgument, PaddleError, Unimplemented
from paddlejax._core.files import write_together
from paddlejax._eager.graph_mode import building
from paddlejax.interop._port import stand_ins, tracing, training
from paddlejax.interop._port.checking import Trial
from paddlejax.interop._port.samples import awkward_samples, failure_in_training, observed, samples_for
from paddlejax.interop._port.sources import NO_SOURCE
from paddlejax.interop._port.trees import first_line
from paddlejax.interop._port.writing import Draft, drafted
from paddlejax.nn.layer.layers import Layer
from paddlejax.optimizer import Optimizer

_DIGESTS = "weights/ported.sha256"  # Of the files as they were written, which tells whether they have been changed.
_TRACED = (
    "Python has no source for some of the model's code, so the port was made from a trace and has other names. "
    "Define the classes in a file or a notebook to keep theirs."
)


def port(
    layer: Layer,
    out: Path,
    input_spec: Sequence[object] | None,
    example: Sequence[object] | None,
    tolerance: float | None,
    optimizer: Optimizer | None,
    steps_per_epoch: int,
) -> tuple[list[Path], list[str]]:
    """Write the port, and return its files and what the user should know of it."""
    _refuse_to_overwrite(out)
    is_half = any(each._dtype.itemsize < 4 for each in layer.parameters())
    tolerance = (5e-2 if is_half else 1e-3) if tolerance is None else tolerance
    with tempfile.TemporaryDirectory() as scratch, building(None), jax.default_matmul_precision("highest"):
        folder, root = Path(scratch), stand_ins.as_class(layer)
        try:
            trial, notes = _checked(root, input_spec, example, folder, tolerance, may_trace=not optimizer)
        except (PaddleError, OSError):
            raise
        except Exception as error:
            raise Unimplemented(f"nothing was written, since the port cannot be built: {first_line(error)}") from error
        module = trial.module()
        with ocp.StandardCheckpointer() as checkpoints:
            checkpoints.save(folder / "weights", nnx.to_pure_dict(nnx.state(module)) or {"nothing": 0})
            if optimizer:
                text, state = training.with_optimizer(optimizer, steps_per_epoch, module, trial.places)
                (folder / "train.py").write_text(text, encoding="utf-8")
                checkpoints.save(folder / "optimizer", state)
        return _moved(folder, out), notes


def _checked(
    root: Layer,
    specs: Sequence[object] | None,
    example: Sequence[object] | None,
    folder: Path,
    tolerance: float,
    may_trace: bool,
) -> tuple[Trial, list[str]]:
    samples, faults = samples_for(root, specs, example), dict[int, str]()
    trains = not (error := failure_in_training(root, samples[0]))
    notes = [] if trains else [f"Only eval mode is ported, since the model fails on these inputs in training: {error}"]
    observer = observed(root, samples, trains)
    if may_trace and NO_SOURCE in observer.opaque.values():
        with contextlib.suppress(PaddleError):
            recovered = tracing.recovered(root, specs, samples, trains, tolerance)
            trial, more_notes = _checked(recovered, specs, example, folder, tolerance, may_trace=False)
            return trial, [*notes, _TRACED, *more_notes]
    draft = drafted(observer, faults)
    if draft.unreached and (more := awkward_samples(root, specs, samples, trains)):
        observer = observed(root, samples := samples + more, trains)
        draft = drafted(observer, faults)
    while True:
        trial = _written(draft, folder, tolerance)
        gaps = [f"These lines never ran, so they raise: {', '.join(draft.unreached)}"] * bool(draft.unreached)
        under_jit = None if draft.holes else trial.difference_in_outputs(samples, is_jitted=True)
        fault = under_jit and trial.difference_in_outputs(samples, is_jitted=False)
        if not draft.holes and not (fault := fault or trial.difference_in_training(samples[0], trains, not under_jit)):
            eager = [f"The port runs only outside `jit`, where it fails: {under_jit}"] * bool(under_jit)
            return trial, notes + gaps + eager
        found = {
            key: x for mode in {False, trains} for each in samples for key, x in trial.culprits(each, mode).items()
        }
        if found.keys() <= faults.keys():
            break
        draft = drafted(observer, faults := faults | found)
    if not draft.holes:
        raise Unimplemented(f"nothing was written, since the port is not the model: {fault}")
    checked = "Of the other classes, those that run without them give the model's outputs. Gradients were not checked."
    return trial, [*notes, *gaps, "\n  ".join(["These raise until they are filled in:", *draft.holes]) + f"\n{checked}"]


def _written(draft: Draft, folder: Path, tolerance: float) -> Trial:
    (folder / "model.py").write_text(draft.text, encoding="utf-8")
    if draft.context.arrays:
        np.savez_compressed(folder / "constants.npz", allow_pickle=False, **draft.context.arrays)
    return Trial(draft, str(folder / "model.py"), tolerance)


def _digest(file: Path) -> str:
    with open(file, "rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def _own_files(out: Path) -> list[Path]:
    files = [out / name for name in ("model.py", "train.py", "constants.npz")]
    return [each for each in (*files, *out.glob("weights/**/*"), *out.glob("optimizer/**/*")) if each.is_file()]


def _refuse_to_overwrite(out: Path) -> None:
    """A port is meant to be edited and trained, so only files that are as they were written may be replaced."""
    written = (
        (out / _DIGESTS).read_text(encoding="ascii", errors="replace").split() if (out / _DIGESTS).is_file() else []
    )
    for file in _own_files(out):
        if file != out / _DIGESTS and _digest(file) not in written:
            raise InvalidArgument(f"{file} holds work that a new port would replace; move it, or choose another folder")


def _moved(folder: Path, out: Path) -> list[Path]:
    def copy(file: Path, target: BinaryIO) -> None:
        with open(file, "rb") as source:
            shutil.copyfileobj(source, target)

    (folder / _DIGESTS).write_text("".join(f"{_digest(each)}\n" for each in _own_files(folder)), encoding="ascii")
    files = {out / each.relative_to(folder): functools.partial(copy, each) for each in _own_files(folder)}
    write_together({**files, **{each: None for each in _own_files(out) if each not in files}})
    return [out / each.name for each in sorted(folder.iterdir())]
