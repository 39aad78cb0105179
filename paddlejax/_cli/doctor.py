"""Report the versions, the devices and any conflict with a library's recipe, and train a step on each device."""

from __future__ import annotations

import argparse
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement

from paddlejax._core.errors import NotFound
from paddlejax.utils.install_check import run_check

RECIPES = Path(__file__).parents[1] / "recipes"
# The library of a recipe is its first requirement, or else is run from a checkout, which `pip install` gives this name.
_CHECKOUTS = {"paddledetection": "paddledet", "paddlegan": "ppgan", "paddlevideo": "ppvideo"}


def declare(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("libraries", nargs="*", metavar="LIBRARY", help="check its recipe, though it is not installed")


def execute(args: argparse.Namespace) -> None:
    recipes = {each.stem: each for each in sorted(RECIPES.glob("*.txt"))}
    if unknown := [name for name in args.libraries if name.lower() not in recipes]:
        raise NotFound(f"there is no recipe for {unknown[0]}, only for {', '.join(recipes)}")
    for name, recipe in recipes.items():
        if conflicts := list(_conflicts(recipe, is_asked=name in map(str.lower, args.libraries))):
            print(*[f"{name} {each}" for each in conflicts], sep="\n")
            print(f"  remedy: uv pip install -r {recipe} --override {recipe}")
    run_check()


def _version(name: str) -> str | None:
    try:
        return metadata.version(name)
    except metadata.PackageNotFoundError:
        return None


def _conflicts(recipe: Path, is_asked: bool) -> Iterator[str]:
    lines = [line.partition("#")[::2] for line in recipe.read_text(encoding="utf-8").splitlines()]
    needs = [(Requirement(text), reason.strip()) for text, reason in lines if text.strip()]
    is_packaged = bool(lines[0][0])
    if not is_asked and not _version(needs[0][0].name if is_packaged else _CHECKOUTS.get(recipe.stem, recipe.stem)):
        return
    for need, reason in needs:
        found = _version(need.name)
        if not need.marker and (is_asked if found is None else not need.specifier.contains(found, prereleases=True)):
            yield f"needs {need}, and {f'{found} is' if found else 'it is not'} installed. {reason}".rstrip()
