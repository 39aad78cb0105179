"""Write a saved program as plain JAX code, or as StableHLO, that needs no paddlejax."""

from __future__ import annotations

import argparse
from pathlib import Path

from paddlejax._cli.infer import _from_files
from paddlejax._core.errors import printable
from paddlejax._formats import loading
from paddlejax.inference._loaded import LoadedProgram


def declare(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", help="its folder, its prefix or either of its files")
    add("out", metavar="OUT", type=Path, help="the folder to write into")
    add("--to", choices=("jax", "stablehlo"), default="jax", help="default: jax, which is model.py and weights.npz")
    add("--params", metavar="FILE", help="the parameter file, if it has an unusual name")
    example = "check on FILE.npy, NAME=FILE.npy or FILE.npz, not on random inputs; repeat it for each input"
    add("--example", metavar="INPUT", action="append", help=example)


def execute(args: argparse.Namespace) -> None:
    from paddlejax.interop import export

    program, example = LoadedProgram(loading.load_with_info(args.model, args.params), args.model), None
    if args.example:
        example = program._in_order((), _from_files(args.example, [spec.name for spec in program.inputs]))
    for path in export(program, args.out, args.to, example=example):
        print(printable(str(path)))
    print(f"Its outputs match the original's on {'the example' if example else 'random inputs'}.")
