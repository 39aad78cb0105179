"""Detection ops whose programs declare only some of their outputs."""

from __future__ import annotations

import functools
from typing import Any

from paddlejax._formats.decompositions.table import decomposition, typed
from paddlejax._formats.emitter import Emitter


@decomposition("_lod_of_counts")
def _lod_of_counts(op: Emitter, counts: Any) -> None:
    """Paddle's own op sets the LoD."""


def _generate(name: str, op: Emitter, **args: Any) -> Any:
    (rois, scores, counts, *lod), dtype = op(name, **args), args["scores"].type.dtype
    return typed(rois, dtype, (-1, 4)), typed(scores, dtype, (-1, 1)), typed(counts, "int32", (-1,)), *lod


decomposition("generate_proposals")(functools.partial(_generate, "generate_proposals"))
decomposition("legacy_generate_proposals", "pdmodel")(functools.partial(_generate, "legacy_generate_proposals"))


@decomposition("legacy_generate_proposals", "json")
def _generate_from_im_info(op: Emitter, **args: Any) -> Any:
    raise NotImplementedError("Paddle 3 runs it from a .pdmodel, but not from PIR")


@decomposition("moving_average_abs_max_scale")
def _observer(op: Emitter, x: Any, **args: Any) -> Any:
    """In inference it only passes `x` on."""
    return op("assign", x=x), None, None, None


@decomposition("distribute_fpn_proposals")
def _distribute(op: Emitter, **args: Any) -> Any:
    levels, counts, order = op("distribute_fpn_proposals", **args)
    return (
        tuple(typed(each, args["fpn_rois"].type.dtype, (-1, 4)) for each in levels),
        tuple(typed(each, "int32", (-1,)) for each in counts),
        typed(order, "int32", (-1, 1)),
    )


@decomposition("collect_fpn_proposals")
def _collect(op: Emitter, **args: Any) -> Any:
    rois, counts = op("collect_fpn_proposals", **args)
    return typed(rois, args["multi_level_rois"][0].type.dtype, (-1, 4)), typed(counts, "int32", (-1,))
