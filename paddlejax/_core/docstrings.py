"""Docstrings for the functions and layers that tables make. The tests run every example."""

from __future__ import annotations

import inspect
from collections.abc import Mapping


def _parts(text: str) -> tuple[str, str]:
    words, prompt, example = text.partition(">>>")
    return words.strip(), prompt + example


def prose(documented: object) -> str:
    """Its docstring, without the example."""
    return _parts(inspect.getdoc(documented) or "")[0]


def add_to_doc(documented: object, text: str) -> None:
    """Put `text`, which may end in an example, after the docstring's prose and before its example."""
    prose_parts, examples = zip(_parts(inspect.getdoc(documented) or ""), _parts(text))
    documented.__doc__ = "\n\n".join(filter(None, [*prose_parts, *examples]))


def document(namespace: Mapping[str, object], table: str) -> None:
    """`add_to_doc` for each paragraph of `table`, which starts with a name in `namespace` and a colon."""
    for entry in inspect.cleandoc(table).split("\n\n"):
        name, _, text = entry.partition(":")
        add_to_doc(namespace[name], text)
