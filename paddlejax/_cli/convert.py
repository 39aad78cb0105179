"""Save a program of any age in a form that today's Paddle loads."""

from __future__ import annotations

import argparse
from pathlib import Path

from paddlejax._core.errors import InvalidArgument, Unimplemented, printable
from paddlejax._formats import loading, locate, saving

_FORMATS = ("json", "pdmodel")


def declare(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", type=Path, help="its folder, its prefix or either of its files")
    parser.add_argument("out", metavar="OUT", help="the new prefix or program file; a folder gets the prefix 'model'")
    parser.add_argument("--params", type=Path, metavar="FILE", help="the parameter file, if it has an unusual name")
    parser.add_argument("--format", choices=_FORMATS, help="default: OUT's suffix, else json, which is PIR")


def execute(args: argparse.Namespace) -> None:
    prefix, format = saving.destination(args.out, args.format, "json")
    if args.out.lower().endswith(".onnx"):
        advice = "`paddlejax export` writes JAX source or StableHLO, and paddle2onnx reads what `convert` writes"
        raise Unimplemented(f"{args.out}: paddlejax does not write ONNX; {advice}")
    model = locate.find_model(args.model)
    sources = {model.resolve(), (args.params or locate.find_parameters(model, [])).resolve()}
    for suffix in (*_FORMATS, "pdiparams"):
        if (path := Path(f"{prefix}.{suffix}")).resolve() in sources:
            raise InvalidArgument(
                f"saving as {prefix} would replace {path}, which is being converted; choose another OUT"
            )
    print(printable(str(saving.save(loading.load_with_info(model, args.params), prefix, format))))
