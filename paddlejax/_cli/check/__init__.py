"""List what is unsupported or differs in scripts, notebooks and saved programs, without running them."""

from __future__ import annotations

import argparse
import json
import os
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from paddlejax._cli.check import _api, _sources, _uses
from paddlejax._core.errors import PaddleError, printable
from paddlejax._formats import loading, locate

_IGNORE = "# paddlejax: ignore"


class _Finding(NamedTuple):
    file: str
    cell: int | None
    line: int | None
    kind: str  # unsupported, differs or unreadable
    subject: str
    hint: str

    def __str__(self) -> str:
        place = self.file + f":cell {self.cell}" * bool(self.cell) + f":{self.line}" * bool(self.line)
        return printable(f"{place}: {self.kind}: {self.subject}: {self.hint}").replace("\n", r"\n")


def declare(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("paths", metavar="PATH", type=Path, nargs="+", help="a file, or a folder to search")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.epilog = f"The exit status is 1 if anything is unsupported or unreadable. `{_IGNORE}` skips a line."


def execute(args: argparse.Namespace) -> int:
    files = list(dict.fromkeys(file for path in args.paths for file in _files(path)))
    defined: set[str] = set()
    findings = [finding for file in files for finding in _check(file, defined)]
    own = {full for name, full in _api.missing_members().items() if name in defined}  # They may be the code's own.
    findings = [each for each in findings if each.subject not in own]
    kinds = Counter(finding.kind for finding in findings)
    counts = {"files": len(files)} | {kind: kinds[kind] for kind in ("unsupported", "differs", "unreadable")}
    if args.json:
        print(json.dumps(counts | {"findings": [finding._asdict() for finding in findings]}, indent=2))
    else:
        print(*findings, ", ".join(f"{name}: {count:,}" for name, count in counts.items()), sep="\n")
    return int(kinds["unsupported"] + kinds["unreadable"] > 0)


def _files(path: Path) -> list[Path]:
    """What a folder holds for us, outside hidden folders and virtual environments. Otherwise the path itself."""
    found: list[Path] = []
    for folder, folders, names in os.walk(path, onerror=lambda error: found.append(Path(error.filename))):
        folders[:] = sorted(n for n in folders if n[0] != "." and not os.path.exists(Path(folder, n, "pyvenv.cfg")))
        files = [Path(folder, name) for name in sorted(names) if name[0] != "."]
        found.extend(file for file in files if file.suffix.lower() in (".py", ".ipynb") or _is_program(file))
    return found or [path]


def _is_program(file: Path) -> bool:
    if file.suffix == ".json":
        return os.access(file, os.R_OK) and locate._is_pir(file)
    return file.suffix == ".pdmodel" or file.name == "__model__"


def _check(file: Path, defined: set[str]) -> Iterator[_Finding]:
    try:
        if file.is_dir():
            cause = "it holds no script, notebook or saved program" if os.access(file, os.R_OK) else "permission denied"
            yield _Finding(str(file), None, None, "unreadable", "folder", cause)
        elif file.suffix.lower() == ".ipynb":
            yield from _check_code(file, _sources.notebook(file), defined)
        elif (
            file.suffix in (".json", ".pdmodel", ".pdiparams") or file.name in locate._FLUID_MODELS or _is_prefix(file)
        ):
            for op in sorted(loading.read_program(model := locate.find_model(file)).unsupported):
                yield _Finding(str(model), None, None, "unsupported", op, "save the model without this op")
        else:
            yield from _check_code(file, [_sources.script(file)], defined)
    except (PaddleError, OSError, *_sources.REFUSALS) as error:
        yield _unreadable(file, None, error)


def _is_prefix(path: Path) -> bool:
    return not path.exists() and path.suffix != ".py"


def _check_code(file: Path, pieces: list[_sources.Code], defined: set[str]) -> Iterator[_Finding]:
    names: _uses.Scope = {}  # A notebook's cells share their imports.
    for code in pieces:
        try:
            tree = code.parse()
        except _sources.REFUSALS as error:
            yield _unreadable(file, code.cell, error)
            continue
        lines = code.text.split("\n")
        uses, (members, attributes) = list(_uses.find(tree, names)), _uses.members(tree)
        defined |= attributes
        uses += members if uses or names else []
        found = {(use.line, *problem) for use in uses for problem in _api.problems(use)}
        yield from (
            _Finding(str(file), code.cell, *each) for each in sorted(found) if _IGNORE not in lines[each[0] - 1]
        )


def _unreadable(file: Path, cell: int | None, error: BaseException) -> _Finding:
    line, cause = None, error.cause if isinstance(error, PaddleError) else getattr(error, "strerror", str(error))
    if isinstance(error, SyntaxError):
        line, cause = error.lineno, error.msg
    elif isinstance(error, UnicodeDecodeError):
        line = error.object[: error.start].count(b"\n") + 1
    return _Finding(str(file), cell, line, "unreadable", type(error).__name__, cause)
