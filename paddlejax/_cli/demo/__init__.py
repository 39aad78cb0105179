"""Read freshly drawn digits with a small model that ships as a legacy Paddle program."""

from __future__ import annotations

import argparse
import sys
from pathlib import Path

import numpy as np

from paddlejax._cli.demo.strokes import SIZE, draw
from paddlejax._core.errors import InvalidArgument
from paddlejax.inference._loaded import load_program

MODEL = Path(__file__).with_name("digits.pdmodel")
_PER_ROW, _SCORED = 4, 500


def declare(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--seed", type=int, default=1, help="draw other digits")


def execute(args: argparse.Namespace) -> None:
    if args.seed < 0:
        raise InvalidArgument(f"--seed must not be negative, got {args.seed}")
    rng = np.random.default_rng(args.seed)
    digits = np.concatenate([rng.permutation(10) for _ in range(_SCORED // 10)])
    pictures, model = draw(digits, rng), load_program(MODEL)
    scores = model(pictures)
    guesses = scores.argmax(1)
    print(f"A convolutional network of {sum(each.size for each in model.params.values()):,} parameters, loaded from")
    print(f"{MODEL}\n")
    for start in (0, _PER_ROW):
        cards = [_card(pictures[i, 0], scores[i], digits[i]) for i in range(start, start + _PER_ROW)]
        print(*("  ".join(parts).rstrip() for parts in zip(*cards)), "", sep="\n")
    print(f"It read {(guesses == digits).sum()} of {_SCORED} new drawings correctly.")
    print("To try a model of your own: paddlejax inspect MODEL, then paddlejax infer MODEL")


def _card(picture: np.ndarray, scores: np.ndarray, digit: int) -> list[str]:
    """The picture, at two rows of pixels to a line, above what the model makes of it."""
    blocks = " ▀▄█" if "utf" in (sys.stdout.encoding or "").lower() else ' ".#'
    ink = picture > 0.45
    caption = f"{scores.argmax()} ({scores.max():.0%})" + ("" if scores.argmax() == digit else f", not {digit}")
    return [*("".join(blocks[cell] for cell in row) for row in ink[::2] + 2 * ink[1::2]), caption.center(SIZE)]
