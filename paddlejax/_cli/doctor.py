"""Report the versions and the devices, and train a step on each."""

from __future__ import annotations

import argparse

from paddlejax.utils.install_check import run_check


def declare(parser: argparse.ArgumentParser) -> None:
    """It takes no arguments."""


def execute(args: argparse.Namespace) -> None:
    run_check()
