"""Draws wobbly digits: the data that the demo's model was trained on, and is shown."""

from __future__ import annotations

import numpy as np

SIZE = 16
# The path of a pen through a grid that is 5 points wide and 9 high, as `xy` from the top left.
_PATHS = [
    "20 01 04 07 28 47 44 41 20",
    "12 20 24 28",
    "01 20 41 43 08 48",
    "01 20 42 24 46 28 07",
    "38 30 05 45",
    "40 00 04 33 46 38 08",
    "30 12 05 07 28 47 45 24 05",
    "00 40 24 18",
    "24 02 20 42 24 06 28 46 24",
    "43 24 03 01 20 41 43 36 18",
]


def draw(digits: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """One picture of each digit, as float32 of shape [N, 1, SIZE, SIZE], with ink from 0 to 1."""
    return np.stack([_picture(_PATHS[digit], rng) for digit in digits])[:, None].astype("float32")


def _picture(path: str, rng: np.random.Generator) -> np.ndarray:
    points = np.array([[int(x) - 2, int(y) - 4] for x, y in map(tuple, path.split())], float)
    points += rng.normal(0, 0.22, points.shape)
    slant = np.diag([1.8, 1.4]) + rng.normal(0, [[0.2, 0.2], [0.2, 0.08]])
    points = points @ slant + rng.normal((SIZE - 1) / 2, 0.5, 2)
    steps = np.diff(points, axis=0)
    offsets = np.stack(np.meshgrid(range(SIZE), range(SIZE)), -1)[:, :, None] - points[:-1]
    along = np.clip((offsets * steps).sum(-1) / (steps**2).sum(-1), 0, 1)
    distance = np.linalg.norm(offsets - along[..., None] * steps, axis=-1).min(-1)
    return np.clip(rng.uniform(1.0, 1.5) - distance + rng.normal(0, 0.08, distance.shape), 0, 1)
