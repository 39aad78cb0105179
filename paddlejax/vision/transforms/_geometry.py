"""Maps from the result's pixels back to the source's, as 3x3 matrices."""

from __future__ import annotations

from typing import Any

import numpy as np


def inverse_affine(center: Any, angle: float, translate: Any = (0, 0), scale: float = 1, shear: Any = (0, 0)) -> Any:
    """Undoes shearing, turning clockwise and scaling about `center`, and then moving."""
    turn, (slant_x, slant_y) = np.radians(angle), np.tan(np.radians(shear))
    unturn = np.array([[np.cos(turn), np.sin(turn)], [-np.sin(turn), np.cos(turn)]])
    linear = np.array([[1, slant_x], [0, 1]]) @ np.array([[1, 0], [slant_y, 1]]) @ unturn / scale
    return np.vstack([np.column_stack([linear, center - linear @ np.add(center, translate)]), [0, 0, 1]])


def homography(sources: Any, targets: Any) -> Any:
    """Takes each of four points to its target."""
    rows = []
    for (x, y), (u, v) in zip(sources, targets, strict=True):
        rows += [[x, y, 1, 0, 0, 0, -u * x, -u * y], [0, 0, 0, x, y, 1, -v * x, -v * y]]
    return np.append(np.linalg.lstsq(np.array(rows, float), np.ravel(targets))[0], 1).reshape(3, 3)


def extent(matrix: Any, left: float, top: float, width: int, height: int) -> tuple[int, int]:
    """The whole pixels that this rectangle spans once it is mapped."""
    corners = [[x, y, 1] for x in (left, left + width) for y in (top, top + height)]
    mapped = np.round(corners @ matrix[:2].T, 9)
    across, down = np.ceil(mapped.max(0)) - np.floor(mapped.min(0))
    return int(across), int(down)
