"""Write a saved program as plain JAX code, or as StableHLO, that needs no paddlejax."""

from __future__ import annotations

import argparse
import warnings
from pathlib import Path

from paddlejax._cli.infer import _from_files
from paddlejax._cli.options import by_input, named_integers
from paddlejax._core.errors import printable


def declare(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", help="its folder, its prefix or either of its files")
    add("out", metavar="OUT", type=Path, help="the folder to write into")
    add("--to", choices=("jax", "stablehlo"), default="jax", help="default: jax, which is model.py and weights.npz")
    add("--params", metavar="FILE", help="the parameter file, if it has an unusual name")
    example = "check on FILE.npy, NAME=FILE.npy or FILE.npz, not on random inputs; repeat it for each input"
    add("--example", metavar="INPUT", action="append", help=example)
    shape = "fix an input's sizes; -1 leaves one free"
    add("--shape", metavar="[NAME=]1,3,64,64", action="append", default=[], type=_named_shape, help=shape)
    outputs = "export only these: outputs by name or position, or inner variables by name"
    add("--outputs", metavar="NAME,NAME", action="extend", type=_names_or_positions, help=outputs)
    tolerance = "the error allowed, as a share of an output's largest value (default: 0.002; 0.05 in half precision)"
    add("--tolerance", metavar="T", type=float, help=tolerance)
    add("--bound", metavar="N", type=int, help="the most turns, and the largest size, where the program sets no limit")


def _named_shape(text: str) -> tuple[str, list[int]]:
    name, _, sizes = text.rpartition("=")
    return name, [-1 if each == "-1" else named_integers(each)[1][0] for each in sizes.replace("x", ",").split(",")]


def _names_or_positions(text: str) -> list[str | int]:
    return [int(each) if each.isdecimal() else each for each in text.split(",")]


def execute(args: argparse.Namespace) -> None:
    from paddlejax.interop._export import ExportNote, export, open_program

    program, outputs = open_program(args.model, args.params, args.outputs)
    names = [spec.name for spec in program.inputs]
    example = program._in_order((), _from_files(args.example, names)) if args.example else None
    shapes = {name: each[-1] for name, each in by_input("--shape", args.shape, names).items() if each}
    options = {"shapes": shapes, "outputs": outputs, "tolerance": args.tolerance, "bound": args.bound}
    with warnings.catch_warnings(record=True, action="always", category=ExportNote) as notes:
        paths = export(program, args.out, args.to, example=example, **options)
    for line in (*paths, *(note.message for note in notes if note.category is ExportNote)):
        print(printable(str(line)))
    print(f"Its outputs match the original's on {'the example' if example else 'random inputs'}.")
