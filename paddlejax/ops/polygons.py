"""How much polygons overlap. Each is a row of x, y, x, y and so on."""

from __future__ import annotations

import itertools

import numpy as np

from paddlejax.ops.declaration import Array

_Outline = list[complex]


def _cross(a: complex, b: complex) -> float:
    return a.real * b.imag - a.imag * b.real


def _area(points: _Outline) -> float:
    """Positive if the points run anticlockwise."""
    return sum(map(_cross, points, points[1:] + points[:1])) / 2


def _left_of(points: _Outline, start: complex, end: complex) -> _Outline:
    kept = []
    for a, b in zip(points, points[1:] + points[:1]):
        here, there = _cross(end - start, a - start), _cross(end - start, b - start)
        if here >= 0:
            kept.append(a)
        if here * there < 0:
            kept.append(a + (b - a) * here / (here - there))
    return kept


def _common_area(first: _Outline, second: _Outline) -> float:
    """A fan of signed triangles adds up to `second` even where that is not convex."""
    total = 0.0
    for pair in itertools.pairwise(second[1:]):
        if size := _area(triangle := [second[0], *pair]):
            part, (a, b, c) = first, triangle if size > 0 else triangle[::-1]
            for edge in ((a, b), (b, c), (c, a)):
                part = _left_of(part, *edge)
            total += _area(part) if size > 0 else -_area(part)
    return abs(total)


def polygon_overlaps(one: Array, others: Array) -> Array:
    """The intersection over union of one polygon with each of the others."""
    one, others = one.reshape(-1, 2), others.reshape(len(others), len(one) // 2, 2)
    first, overlaps = (one @ [1, 1j]).tolist(), np.zeros(len(others), one.dtype)
    for near in np.flatnonzero(((others.min(1) < one.max(0)) & (others.max(1) > one.min(0))).all(1)):
        if common := _common_area(first, second := (others[near] @ [1, 1j]).tolist()):
            overlaps[near] = common / (abs(_area(first)) + abs(_area(second)) - common)
    return overlaps
