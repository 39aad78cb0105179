"""The `paddlejax` command."""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Sequence

from paddlejax._cli import check, convert, demo, doctor, export, infer, inspect, port, run, warm
from paddlejax._core import progress
from paddlejax._core.errors import PaddleError, printable
from paddlejax._core.memory import keep_free_memory
from paddlejax._release import PADDLE_RELEASE, RELEASE

COMMANDS = {
    "demo": demo,
    "inspect": inspect,
    "infer": infer,
    "warm": warm,
    "convert": convert,
    "port": port,
    "export": export,
    "check": check,
    "run": run,
    "doctor": doctor,
}


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command and return the exit status. Bad input ends in one line on stderr."""
    parser = argparse.ArgumentParser(
        prog="paddlejax",
        description="PaddlePaddle's API on JAX.",
        epilog="To run a Paddle script unmodified: python -m paddlejax script.py ARGS",
    )
    parser.add_argument("--version", action="version", version=f"paddlejax {RELEASE} (follows Paddle {PADDLE_RELEASE})")
    commands = parser.add_subparsers(dest="subcommand", required=True, metavar="COMMAND")
    for name, module in COMMANDS.items():
        module.declare(commands.add_parser(name, help=module.__doc__, description=module.__doc__))
    args = parser.parse_args(argv)
    keep_free_memory()
    progress.use_terminal()
    try:
        status = COMMANDS[args.subcommand].execute(args)
        sys.stdout.flush()
    except BrokenPipeError:  # As after `| head`. Python would fail again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except KeyboardInterrupt:
        return 130
    except (PaddleError, OSError, MemoryError) as error:
        print("paddlejax:", printable(" ".join(str(error).splitlines())), file=sys.stderr)
        return 1
    return status or 0
