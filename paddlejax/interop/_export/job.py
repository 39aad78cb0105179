"""Makes an export in the freest form that the model allows, and checks it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from paddlejax._core.errors import KERNEL_ERRORS, PaddleError, Unimplemented
from paddlejax._core.graph import TensorType
from paddlejax._formats.saved import SavedProgram
from paddlejax.interop._export import choices, targets, trial
from paddlejax.interop._export.plan import ExportPlan, exportable
from paddlejax.interop._export.whole import WholeTrace

Run = Callable[..., list[Any]]  # From arrays to a list of outputs.


class _NotSymbolic(Exception):
    """The export needs fixed sizes, for this reason."""


@dataclass
class Job:
    """A model, and what the user asked for."""

    saved: SavedProgram
    to: str
    bound: int | None
    example: list[np.ndarray] | None

    def checked(
        self, types: Sequence[TensorType], run: Run, tolerance: float | None
    ) -> tuple[dict[str, bytes], list[str]]:
        """The files and the notes. Free sizes stay free if they can; otherwise they are the example's."""
        graph, notes = exportable(self.saved), []
        inputs, expected = trial.sample(types, run) if self.example is None else (self.example, run(*self.example))
        try:
            files, outputs = self._made(types, inputs)
        except _NotSymbolic as reason:
            if self.example is None:
                for feed, kind in zip(graph.inputs, types):
                    if -1 in kind.shape[1:]:
                        advice = f"give {feed.name!r}, which is {kind}, a shape or an example"
                        raise Unimplemented(f"sizes must be fixed, since {reason}; {advice}") from reason.__cause__
                inputs, expected = trial.sample([choices.with_batch(kind, 1) for kind in types], run)
            fixed = [TensorType(each.dtype, each.shape) for each in inputs]
            files, outputs = self._made(fixed, inputs)
            listed = ", ".join(f"{feed.name!r} {list(kind.shape)}" for feed, kind in zip(graph.inputs, fixed))
            notes.append(f"The batch and all other sizes are fixed, to {listed}, since {reason}.")
        return files, notes + trial.compare(outputs, expected, tolerance, graph, inputs)

    def _made(self, types: Sequence[TensorType], inputs: Sequence[np.ndarray]) -> targets.Made:
        """Its outputs are a list, with a `Padded` for each pair."""
        shapes = [list(array.shape) for array in inputs]
        for shape, kind in zip(shapes, types):
            for axis, size in enumerate(kind.shape[: len(shape)]):
                shape[axis] = -1 if size < 0 and not (axis and self.example) else shape[axis]
        is_free = any(-1 in kind.shape for kind in types)
        try:
            if self.to == "jax":
                try:
                    return targets.source(ExportPlan(self.saved), inputs)
                except (PaddleError, *KERNEL_ERRORS):
                    if not (whole := WholeTrace(exportable(self.saved), inputs, self.bound)).is_bounded:
                        raise
            else:
                whole = WholeTrace(exportable(self.saved), inputs, self.bound)
            if whole.is_bounded and is_free:
                raise _NotSymbolic("sizes in the model depend on the data")
            if self.to == "jax":
                files, outputs = targets.source(ExportPlan(self.saved, whole.entries), inputs, whole)
            else:
                files, outputs = self._lowered(inputs, shapes)
        except PaddleError:
            raise
        except KERNEL_ERRORS as error:
            raise Unimplemented(f"JAX cannot trace this model: {error}") from error
        return files, jax.tree.unflatten(whole.tail.structure, jax.tree.leaves(outputs))

    def _lowered(self, inputs: Sequence[np.ndarray], shapes: Sequence[Sequence[int]]) -> targets.Made:
        try:
            return targets.artifact(exportable(self.saved), inputs, shapes, self.bound)
        except Exception as error:  # JAX has several classes for this. Any other cause returns with fixed sizes.
            if not any(-1 in shape for shape in shapes):
                raise
            cause = (error.cause if isinstance(error, PaddleError) else str(error)).partition("\n")[0]
            raise _NotSymbolic(f"JAX cannot keep them symbolic: {cause.rstrip('.')}") from error
