"""Compile a saved program for the shapes that it will meet, into a cache folder that can be shipped."""

from __future__ import annotations

import argparse
import os
import re
import time
from collections.abc import Sequence
from pathlib import Path

from paddlejax._cli.options import by_input
from paddlejax._core import settings
from paddlejax._core.errors import printable
from paddlejax._engine.passes.precision import NAMES, Precision
from paddlejax._formats import loading
from paddlejax.inference._loaded import LoadedProgram
from paddlejax.inference._warming import fill_cache


def declare(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", help="its folder, its prefix or either of its files")
    add("--params", metavar="FILE", help="the parameter file, if it has an unusual name")
    add(
        "--shape",
        metavar="[NAME=]1-8,3,48,32-640:32",
        action="append",
        default=[],
        type=_named_sizes,
        help="an input's sizes: N, FIRST-LAST, FIRST-LAST:STEP or A/B/C. Repeat it for other inputs, or further shapes",
    )
    add("--cache", metavar="DIR", type=Path, help="a folder that any user may read (default: PADDLEJAX_CACHE_DIR)")
    add("--precision", choices=NAMES, help="that of convolutions and matrix products")
    add("--no-ir-optim", action="store_true", help="for a predictor with switch_ir_optim(False)")


def execute(args: argparse.Namespace) -> None:
    start, saved = time.perf_counter(), loading.load(args.model, args.params)
    program = LoadedProgram(saved, args.model, fuse=not args.no_ir_optim, precision=Precision.named(args.precision))
    program._require_precision()
    given = by_input("--shape", args.shape, [spec.name for spec in program.inputs])
    if args.cache:
        args.cache.mkdir(0o755, parents=True, exist_ok=True)
        os.environ["PADDLEJAX_CACHE_DIR"] = os.fspath(args.cache)
    for turn in range(max([1, *map(len, given.values())])):
        shapes = {name: each[min(turn, len(each) - 1)] for name, each in given.items() if each}
        count = fill_cache(program, shapes, is_shared=bool(args.cache))
    done = f"{count} executable{'s' * (count != 1)} for {args.model} in {settings.cache_folder()}"
    print(printable(f"{done}, after {time.perf_counter() - start:.1f} s"))


def _named_sizes(text: str) -> tuple[str, list[Sequence[int]]]:
    name, _, axes = text.rpartition("=")
    return name, list(map(_sizes, axes.replace("x", ",").split(",")))


def _sizes(text: str) -> Sequence[int]:
    if found := re.fullmatch(r"(\d+)-(\d+)(?::([1-9]\d*))?", text):
        return range(int(found[1]), int(found[2]) + 1, int(found[3] or 1))
    if re.fullmatch(r"\d+(/\d+)*", text):
        return list(map(int, text.split("/")))
    raise argparse.ArgumentTypeError(f"a size is N, FIRST-LAST, FIRST-LAST:STEP or A/B/C, got {text!r}")
