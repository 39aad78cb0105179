"""`public_api.txt` pins Paddle's own names and those that the docs show, and only grows.

`python tests/test_public_api.py [NAME...]` pins those names with their members, and any new parameters.
"""

import enum
import importlib
import inspect
import pkgutil
import sys
from pathlib import Path

import paddlejax

PINNED = Path(__file__).with_name("public_api.txt")
PRIVATE = ("ops", "tensor")
GATHERED = ("nn.layer", "nn.functional.", "vision.models.", "distributed.auto_parallel")  # Pinned in their package.
BASES = (paddlejax.nn.Layer, paddlejax.Tensor, Exception, int, str, tuple)  # Subclasses don't repeat their methods.


def modules(package=paddlejax):
    yield package
    for found in pkgutil.iter_modules(getattr(package, "__path__", ()), f"{package.__name__}."):
        path = found.name.removeprefix("paddlejax.")
        if "._" not in found.name and path not in PRIVATE and not path.startswith(GATHERED):
            yield from modules(importlib.import_module(found.name))


def parameters(item):
    """Their names, with `*` before those that only a keyword gives."""
    if inspect.ismodule(item) or isinstance(item, enum.EnumType):  # Each Python shows these differently.
        return []
    try:
        own = inspect.signature(item).parameters.values()
    except (TypeError, ValueError):
        return []
    return ["*" * (each.kind > each.POSITIONAL_OR_KEYWORD) + each.name for each in own]


def is_ours(item):
    return str(getattr(item, "__module__", "")).startswith("paddlejax")


def names(module):
    """Without an `__all__`, a package offers all of ours that it gathers, and a module what it defines."""
    if hasattr(module, "__all__"):
        return module.__all__
    public = {name: item for name, item in vars(module).items() if name[0] != "_" and is_ours(item)}
    is_package = module.__file__.endswith("__init__.py")
    return [name for name, item in public.items() if is_package or item.__module__ == module.__name__]


def current():
    api, classes = {}, set()
    for module in modules():
        for name in names(module):
            item, path = getattr(module, name), f"{module.__name__}.{name}".removeprefix("paddlejax.")
            api[path] = parameters(item)
            if inspect.isclass(item) and is_ours(item) and item not in classes:
                classes.add(item)
                inherited = {name for base in BASES if base in item.__mro__[1:] for name in dir(base)}
                for member in set(dir(item)) - inherited:
                    if member[0] != "_" and callable(method := getattr(item, member, None)):
                        api[f"{path}.{member}"] = parameters(method)[1:]
    return api


def pinned():
    return {name: rest for name, *rest in map(str.split, PINNED.read_text(encoding="utf-8").splitlines())}


def is_kept(old, new):
    positional = [each for each in old if each[0] != "*"]
    return new[: len(positional)] == positional and {x.strip("*") for x in old} <= {x.strip("*") for x in new}


def test_every_pinned_name_keeps_its_parameters():
    old, new = pinned(), current()
    assert [name for name in old if name not in new or not is_kept(old[name], new[name])] == []


if __name__ == "__main__":
    old, new = pinned(), current()
    if unknown := set(sys.argv[1:]) - new.keys():
        sys.exit(f"not public: {', '.join(sorted(unknown))}")
    asked = tuple(f"{name}." for name in sys.argv[1:])
    chosen = [name for name in new if name in old or f"{name}.".startswith(asked)]
    grown = old | {name: new[name] for name in chosen if is_kept(old.get(name, []), new[name])}
    PINNED.write_text("".join(" ".join([name, *grown[name]]) + "\n" for name in sorted(grown)), encoding="utf-8")
