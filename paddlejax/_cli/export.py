"""Write a Layer or a saved program as plain JAX code, StableHLO or Flax modules that need no paddlejax."""

from __future__ import annotations

import argparse
import re
import warnings
from pathlib import Path

import numpy as np

from paddlejax._cli import layers
from paddlejax._cli.infer import _from_files
from paddlejax._cli.options import by_input, named_integers
from paddlejax._core.errors import InvalidArgument, printable
from paddlejax.inference._loaded import LoadedProgram
from paddlejax.nn import Layer
from paddlejax.static import InputSpec

_DTYPES = ("float32", "float64", "float16", "bfloat16", "int64", "int32", "int16", "int8", "uint8", "bool")


def declare(parser: argparse.ArgumentParser) -> None:
    declare_model(parser)
    add = parser.add_argument
    targets = "default: jax, which is model.py and weights.npz; flax is the same as `paddlejax port`"
    add("--to", choices=("jax", "stablehlo", "flax"), default="jax", help=targets)
    add("--bound", metavar="N", type=int, help="the most turns, and the largest size, where the program sets no limit")


def declare_model(parser: argparse.ArgumentParser) -> None:
    """The arguments that every target takes."""
    parser._negative_number_matcher = re.compile(r"-\d")  # Before Python 3.14, `-1,3` would be taken for an option.
    add = parser.add_argument
    model = "FILE.py:NAME or MODULE:NAME of a Layer, its class or a function that makes it; or a saved program's path"
    add("model", metavar="MODEL", help=model)
    add("out", metavar="FOLDER", type=Path, help="the folder to write into")
    spec = "a Layer's input, with -1 for a free size, and float32 unless it says; repeat it for each input"
    add("--input", metavar="-1,3,64,64[:DTYPE]", action="append", default=[], type=_shape_and_dtype, help=spec)
    add("--weights", metavar="FILE", type=Path, help="a .pdparams file to load into the Layer")
    add("--params", metavar="FILE", help="a saved program's parameter file, if it has an unusual name")
    example = "check on FILE.npy, NAME=FILE.npy or FILE.npz, not on random inputs; repeat it for each input"
    add("--example", metavar="INPUT", action="append", default=[], help=example)
    shape = "fix the sizes of a saved program's input; -1 leaves one free"
    add("--shape", metavar="[NAME=]1,3,64,64", action="append", default=[], type=_named_shape, help=shape)
    outputs = "write only these: outputs by name or position, or inner variables by name"
    add("--outputs", metavar="NAME,NAME", action="extend", type=_names_or_positions, help=outputs)
    tolerance = "the error allowed, as a share of an output's largest value (default: 0.002, and 0.001 for a port)"
    add("--tolerance", metavar="T", type=float, help=tolerance)


def _sizes(text: str) -> list[int]:
    return [-1 if each == "-1" else named_integers(each)[1][0] for each in text.replace("x", ",").split(",")]


def _named_shape(text: str) -> tuple[str, list[int]]:
    name, _, sizes = text.rpartition("=")
    return name, _sizes(sizes)


def _shape_and_dtype(text: str) -> tuple[list[int], str]:
    sizes, _, dtype = text.partition(":")
    if "=" in sizes:
        raise argparse.ArgumentTypeError(f"inputs are given in order and without names, got {text!r}")
    if dtype not in ("", *_DTYPES):
        raise argparse.ArgumentTypeError(f"expected one of {', '.join(_DTYPES)} after the colon, got {dtype!r}")
    return _sizes(sizes) if sizes else [], dtype or "float32"


def _names_or_positions(text: str) -> list[str | int]:
    return [int(each) if each.isdecimal() else each for each in text.split(",")]


def execute(args: argparse.Namespace) -> int:
    from paddlejax.interop._export import ExportNote, Unfinished, export, open_program

    model: Layer | LoadedProgram
    if layers.is_named_by(args.model):
        model, specs, example = _layer_with_inputs(args)
        shapes, outputs = None, args.outputs
    else:
        if args.input or args.weights:
            raise InvalidArgument("--input and --weights are for a Layer; a saved program takes --shape and --params")
        (model, outputs), specs = open_program(args.model, args.params, args.outputs), None
        names = [spec.name for spec in model.inputs]
        example = model._in_order((), _from_files(args.example, names)) if args.example else None
        shapes = {name: each[-1] for name, each in by_input("--shape", args.shape, names).items() if each}
    options = {"shapes": shapes, "outputs": outputs, "tolerance": args.tolerance, "bound": args.bound}
    with warnings.catch_warnings(record=True, action="always", category=ExportNote) as caught:
        paths = export(model, args.out, args.to, specs, example=example, **options)
    for line in (*paths, *(note.message for note in caught if issubclass(note.category, ExportNote))):
        print(printable(str(line)))
    if any(note.category is Unfinished for note in caught):
        return 3  # Apart from 1, with which nothing is written, and from argparse's 2.
    print(f"Its outputs match the original's on {'the example' if example else 'random inputs'}.")
    return 0


def _layer_with_inputs(args: argparse.Namespace) -> tuple[Layer, list[InputSpec], list[np.ndarray] | None]:
    if args.shape or args.params:
        raise InvalidArgument("--shape and --params are for a saved program; a Layer takes --input and --weights")
    if not args.input and not args.example:
        raise InvalidArgument("a Layer needs its inputs, as in --input -1,3,224,224 or --example x.npy")
    layer = layers.imported(args.model, args.out / "model.py")
    if args.weights:
        layers.load_weights(layer, args.weights)
    names = layers.input_names(layer, max(len(args.input), len(args.example)))
    given = _from_files(args.example, names)
    if given.keys() != set(names[: len(given)]):
        raise InvalidArgument(f"--example must give the first of the inputs {names}, got {list(given)}")
    example = [given[name] for name in names[: len(given)]]
    if example and args.input and len(example) != len(args.input):
        raise InvalidArgument(f"--input describes {len(args.input)} inputs, but --example gives {len(example)}")
    kinds = args.input or [([-1, *x.shape[1:]][: x.ndim], x.dtype.name) for x in example]
    layers.check_input_count(layer, len(kinds))
    return layer, [InputSpec(shape, dtype, name) for (shape, dtype), name in zip(kinds, names)], example or None
