"""Names for attributes and variables. A file's names are reduced to lower-case words, so they never become code."""

from __future__ import annotations

import builtins
import itertools
import keyword
import re
from collections import Counter
from collections.abc import Collection, Sequence

from paddlejax.interop._recover.steps import Path
from paddlejax.nn import Layer

# Paddle numbers a word, as in `conv2d_4.w_0`, and only a person writes `conv4_1.w_0`.
_GENERATED = re.compile(
    r"(?<!\d)_\d+\.[wb]_\d+|^(_?generated_|_?eager_|create_parameter_|parameter_|constant_folding|tmp_)"
)
_KIND_OF_WEIGHT = re.compile(
    r"(?<=.)[._/]((\d+\.cell\w*\.)?weights?(_[ih]h.*)?|_weight|[wb]_\d+|scale|gamma|kernel|w)$"
)
_LONGEST = 28
_TAKEN_BY_VARIABLES = {*keyword.kwlist, *dir(builtins), "self", "paddle", "nn", "call", "layer"} - {"input"}
_TAKEN_BY_ATTRIBUTES = {*keyword.kwlist, *dir(Layer), "training"}


def _words(text: str) -> Path:
    return tuple(re.findall(r"[a-z0-9]+", text.lower()))


def path_of(name: str, structured_name: str) -> Path:
    """The words that say which layer a weight belongs to; none if Paddle made its name up."""
    if structured_name and structured_name != name:
        parts = _KIND_OF_WEIGHT.sub("", structured_name).split(".")
        return tuple(filter(None, ("_".join(_words(part)) for part in parts)))
    return () if _GENERATED.search(name) else _words(_KIND_OF_WEIGHT.sub("", name))


def common_path(paths: Sequence[Path]) -> Path:
    """The words with which all that have any begin."""
    columns = zip(*filter(None, paths))
    return tuple(words[0] for words in itertools.takewhile(lambda words: len(set(words)) == 1, columns))


def attribute_names(hints: Sequence[str], paths: Sequence[Collection[Path]]) -> list[str]:
    """For each member of a class, its path if all instances agree on that, and else its hint."""
    names = []
    for hint, found in zip(hints, paths):
        words = [word for word, _ in itertools.groupby(next(iter(found)))] if len(set(found)) == 1 else []
        name = re.sub(r"(?<=[a-z])(_\d+)+$", "", "_".join(words))  # A place in a list that is gone.
        names.append(name if name[:1].isalpha() and len(name) <= _LONGEST else hint)
    return _distinct(names, _TAKEN_BY_ATTRIBUTES)


def input_names(given: Sequence[str]) -> list[str]:
    """The parameters of a `forward` for inputs with these names."""
    names = ["_".join(_words(name)) for name in given]
    names = [name if name[:1].isalpha() and len(name) <= _LONGEST and "jst" not in name else "x" for name in names]
    return _distinct(names, _TAKEN_BY_VARIABLES)


def class_names(wanted: Sequence[str]) -> list[str]:
    """The first class with a name keeps it, and the others are numbered."""
    chosen: list[str] = []
    for name in wanted:
        variants = (f"{name}{'V' * name[-1].isdigit()}{n}" for n in itertools.count(2))
        chosen.append(name if name not in chosen else next(n for n in variants if n not in (*chosen, *wanted)))
    return chosen


def _distinct(names: Sequence[str], reserved: Collection[str]) -> list[str]:
    counts = Counter(names)
    taken, chosen = {*reserved, *(name for name in names if counts[name] == 1)}, []
    for name in names:
        if counts[name] > 1 or name in reserved:
            stem = name + "_" * name[-1].isdigit()
            name = next(each for n in itertools.count(1) if (each := f"{stem}{n}") not in taken)
        taken.add(name)
        chosen.append(name)
    return chosen
