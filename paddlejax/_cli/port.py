"""Port a Layer or a saved program to Flax modules that train and need no paddlejax."""

from __future__ import annotations

import argparse

from paddlejax._cli import export


def declare(parser: argparse.ArgumentParser) -> None:
    export.declare_model(parser)
    parser.set_defaults(to="flax", bound=None)


execute = export.execute
