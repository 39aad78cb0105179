"""Other spellings of a call, in which fewer attributes move with the sizes, and those that do can be inputs."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple, cast

from paddlejax._engine.arrays import ArrayType, Shape
from paddlejax._engine.bound import TableOp
from paddlejax.ops import OPS
from paddlejax.ops.axes import spatial_axes

_READS = frozenset({"slice", "strided_slice", "_strided_slice_and_drop"})


class Place(NamedTuple):
    """An attribute, or an element of one that is a list."""

    name: str
    position: int | None


def numbers_in(op: TableOp) -> dict[Place, int | float]:
    """The integers and floats among its attributes."""
    found: dict[Place, int | float] = {}
    for name, value in op.attributes.items():
        elements = enumerate(value) if isinstance(value, tuple) else [(None, value)]
        found |= {Place(name, n): x for n, x in elements if isinstance(x, (int, float)) and not isinstance(x, bool)}
    return found


def with_values(op: TableOp, values: Mapping[Place, object]) -> TableOp:
    attributes = op.attributes.copy()
    for (name, position), value in values.items():
        if position is not None:
            old = cast(tuple[object, ...], attributes[name])
            value = (*old[:position], value, *old[position + 1 :])
        attributes[name] = value
    return op.replacing(**attributes)


def plain(op: TableOp, inputs: Sequence[ArrayType]) -> TableOp:
    """The op with its sizes and its offsets as attributes of their own."""
    attributes = op.attributes
    if op.name in _READS:
        return TableOp(OPS["_read_window"], {**_window(op, inputs[0][0])}, {"x": 0})
    if op.name == "set_value_with_tensor" and not attributes["none_axes"]:
        window = _window(op, inputs[0][0])
        if len(inputs[1][0]) + len(window["dropped"]) <= len(inputs[0][0]):
            return TableOp(OPS["_write_window"], {**window}, {"x": 0, "values": 1})
    if op.name.endswith("_interp") and (tensors := attributes["size_tensor"]):
        sizes = dict(zip(["out_w", "out_h", "out_d"], [each.item() for each in reversed(tensors)]))  # type: ignore[call-overload]
        return op.replacing(**sizes, size_tensor=None, out_size=None, scale_tensor=None, scale=())
    return op


def _window(op: TableOp, shape: Shape) -> dict[str, tuple[int, ...]]:
    def listed(*names: str) -> Sequence[int]:
        return next((op.integer_list(name) for name in names if name in op.attributes), ())

    axes = tuple([axis % len(shape) for axis in listed("axes")])
    dropped = tuple([axis % len(shape) for axis in listed("decrease_axis", "decrease_axes")])
    bounds = zip(axes, listed("starts"), listed("ends"), listed("steps", "strides") or [1] * len(axes))
    taken = [
        range(shape[axis])[start : start + 1 or None] if axis in dropped else range(shape[axis])[start:end:step]
        for axis, start, end, step in bounds
    ]
    offsets, steps = tuple([each.start if each else 0 for each in taken]), tuple([each.step for each in taken])
    return {"axes": axes, "offsets": offsets, "lengths": tuple(map(len, taken)), "steps": steps, "dropped": dropped}


def loosened(op: TableOp, inputs: Sequence[ArrayType], varied: Collection[Place]) -> TableOp:
    """The op with those of the `varied` places that follow from its input's shape left to follow from it."""
    if op.name == "reshape" and min(sizes := op.integer_list("shape")) > 0:
        # One size follows from the others, and may be a product.
        free = min(varied, key=lambda place: (sizes[place.position or 0] in inputs[0][0], place.position))
        return with_values(op, {free: -1})
    if op.name == "pool2d" and _covers_all(op, inputs[0][0]):
        return op.replacing(global_pooling=True, kernel_size=(1, 1), strides=(1, 1))
    return op


def _covers_all(op: TableOp, shape: Shape) -> bool:
    """Whether a pooling has one window, which is the whole image."""
    image = tuple([shape[axis] for axis in spatial_axes(len(shape), str(op.attributes["data_format"]))])
    is_padded = any(op.integer_list("paddings")) or op.attributes["padding_algorithm"] == "SAME"
    return op.attributes["kernel_size"] == image and not (is_padded or op.attributes["adaptive"])
