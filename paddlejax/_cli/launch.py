"""Runs a script or a module, unmodified, with paddlejax as `paddle`."""

from __future__ import annotations

import builtins
import code
import gc
import os
import pkgutil
import runpy
import sys
from importlib.machinery import SourceFileLoader
from types import ModuleType
from typing import Any, NoReturn

from paddlejax._alias import install_as_paddle
from paddlejax._cli import COMMANDS, main
from paddlejax._core import progress
from paddlejax._core.memory import keep_free_memory

_USAGE = "python -m paddlejax [script.py | -m module | -c code | -] [ARGS]"


def launch(args: list[str]) -> None:
    """Do in this process what `python ARGS` does."""
    if args and args[0] in (*COMMANDS, "-h", "--help", "--version") and not os.path.isfile(args[0]):
        sys.exit(main(args))
    install_as_paddle()
    keep_free_memory()
    progress.use_terminal()
    gc.freeze()  # Only our modules and JAX's exist yet. Each full collection would spend 30 ms or more on them.
    try:
        _run_as_main(args or [""])
    except SystemExit:
        raise
    except BaseException as error:
        # Python itself reports the error and picks the exit status; it only sees a traceback without our frames.
        frames, hook = error.__traceback__, sys.excepthook
        while frames and frames.tb_frame.f_globals is globals():
            frames = frames.tb_next
        sys.excepthook = lambda kind, value, _: hook(kind, value.with_traceback(frames), frames)
        raise


def _run_as_main(args: list[str]) -> None:
    if args[0][:2] in ("-m", "-c") and args[0][2:]:
        args = [args[0][:2], args[0][2:], *args[1:]]
    first = args[0]
    if first in ("-m", "-c") and len(args) == 1:
        _refuse(f"{first} needs an argument")
    run_module = runpy._run_module_as_main  # type: ignore[attr-defined]  # What the interpreter calls for -m.
    if first == "-m":
        _new_main([first, *args[2:]], os.getcwd())
        run_module(args[1])
    elif first == "-c":
        exec(compile(args[1], "<string>", "exec", dont_inherit=True), _new_main([first, *args[2:]], ""))
    elif first in ("", "-") and sys.stdin.isatty():
        code.interact(local=_new_main(args, ""), exitmsg="")
    elif first in ("", "-"):
        scope = _new_main(args, "", __file__="<stdin>")
        exec(compile(sys.stdin.buffer.read(), "<stdin>", "exec", dont_inherit=True), scope)
    elif first.startswith("-"):
        _refuse(f"unknown option {first}; Python's own options go before `-m paddlejax`")
    elif pkgutil.get_importer(path := os.path.join(os.getcwd(), first)):  # A folder or a zip file.
        _new_main(args, path, always=True)
        run_module("__main__", alter_argv=False)
    else:
        loader = SourceFileLoader("__main__", path)
        try:
            source = loader.get_data(path)
        except OSError as error:
            _refuse(f"can't open file {path!r}: {error.strerror}")
        scope = _new_main(args, os.path.dirname(os.path.realpath(path)), __file__=path, __loader__=loader)
        exec(compile(source, path, "exec", dont_inherit=True), scope)


def _new_main(argv: list[str], folder: str, always: bool = False, **names: Any) -> dict[str, Any]:
    """The globals of a fresh `__main__`. `folder` leads `sys.path`, unless Python was told not to put one there."""
    sys.argv[:] = argv
    if not sys.flags.safe_path:
        sys.path[0] = folder
    elif always:
        sys.path.insert(0, folder)
    sys.modules["__main__"] = module = ModuleType("__main__")
    vars(module).update(names, __builtins__=builtins, __cached__=None)
    return vars(module)


def _refuse(cause: str) -> NoReturn:
    print(f"paddlejax: {cause}\nusage: {_USAGE}", file=sys.stderr)
    sys.exit(2)
