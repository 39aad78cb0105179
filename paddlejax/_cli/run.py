"""Run an installed command, such as paddleocr, with paddlejax as its paddle."""

from __future__ import annotations

import argparse
import os
import shutil
import signal
import subprocess
import sys

from paddlejax._alias import install_as_paddle
from paddlejax._core.errors import NotFound
from paddlejax._core.memory import malloc_variables


def declare(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("command", metavar="COMMAND", nargs=argparse.PARSER, help="the command and its arguments")


def execute(args: argparse.Namespace) -> None:
    name, *rest = args.command[args.command[0] == "--" :]
    # The commands of our own environment come first, whether or not it is activated.
    path = os.pathsep.join([os.path.dirname(sys.executable), *os.get_exec_path()])
    if not (program := shutil.which(name, path=path)):
        hint = f"; run a script with `python -m paddlejax {name}`" if name.endswith(".py") else ""
        raise NotFound(f"there is no command {name!r}{hint}")
    install_as_paddle()
    os.environ.update(malloc_variables())
    if os.name == "nt":  # There `exec` does not wait.
        sys.exit(subprocess.call([program, *rest]))
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and the command would inherit that.
    os.execv(program, [program, *rest])
