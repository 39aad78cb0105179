"""Reads a script as Python does, and a notebook as IPython does."""

from __future__ import annotations

import ast
import json
import re
import textwrap
import tokenize
import warnings
from pathlib import Path
from typing import NamedTuple

from paddlejax._core.errors import InvalidArgument

REFUSALS = (SyntaxError, ValueError, LookupError, RecursionError, MemoryError)  # Python's, of a source file.

_PYTHON_CELL = re.compile(r"%%(time|timeit|capture|prun|debug|python3?|(writefile|file) .*\.py)\b")
_TIMED = re.compile(r"%(?:time|timeit|prun)\s+(?:-[nrp]\s*\d+\s+|-\w\s+)*")
_MAGIC = re.compile(
    r"([\w.,()\[\] ]+=\s*)?[%!?]|[\w.*]+\?\??\s*$|(pip|conda|cd|ls|cat|mkdir|rm|cp|mv|run|env)\s+[^=\s]"
)


class Code(NamedTuple):
    """A script, or a notebook's cell with its number among all the cells."""

    text: str
    cell: int | None = None

    def parse(self) -> ast.Module:
        """The syntax tree, with the text's own line numbers. It raises what Python would."""
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(self.text) if self.cell is None else _parse_cell(self.text)
            # Only the compiler refuses such things as a `return` outside a function.
            compile(tree, "", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT if self.cell else 0, dont_inherit=True)
        return tree


def script(file: Path) -> Code:
    """A script, in the encoding that it declares."""
    with tokenize.open(file) as stream:
        return Code(stream.read())


def notebook(file: Path) -> list[Code]:
    """A notebook's code cells."""
    try:
        cells = enumerate(json.loads(file.read_bytes())["cells"], 1)
        sources = {number: "".join(cell["source"]) for number, cell in cells if cell["cell_type"] == "code"}
    except (KeyError, TypeError):
        raise InvalidArgument("it is not a notebook of format 4, with a list of cells") from None
    return [Code(re.sub(r"\r\n?", "\n", text), number) for number, text in sources.items()]


def _parse_cell(text: str) -> ast.Module:
    """Only a line that Python refuses can be a magic, so a `%` in a string or a long expression is safe."""
    if text.lstrip().startswith("%%") and not _PYTHON_CELL.match(text.lstrip()):
        text = ""
    lines = textwrap.dedent(text).split("\n")
    while True:
        try:
            return ast.parse("\n".join(lines))
        except SyntaxError as error:
            number = min(error.lineno or 1, len(lines)) - 1
            line = lines[number].lstrip()
            if not _MAGIC.match(line):
                raise
        indent = lines[number].removesuffix(line)
        if _TIMED.search(line):
            lines[number] = indent + _TIMED.sub("", line)
            continue
        lines[number] = indent + "pass"
        while line.endswith("\\") and (number := number + 1) < len(lines):
            line, lines[number] = lines[number], ""
