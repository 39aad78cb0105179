"""Write docs/coverage.md, which says which of real Paddle's public names paddlejax has, and `_compat/missing.txt`.

Usage: python tools/list_coverage.py PYTHON_WITH_PADDLE
"""

from __future__ import annotations

import json
import pkgutil
import subprocess
import sys
from pathlib import Path

PAGE = Path(__file__).resolve().parents[1] / "docs" / "coverage.md"
HEAD = """# API coverage

`tools/list_coverage.py` writes this page. It takes the `__all__` of each public module that `import paddle` loads in
Paddle {version}, those for other hardware and parameter servers too, and the public attributes of Tensor and Layer.
paddlejax has {present:,} of those {total:,} names ({share:.0%}). One that can be imported but only raises counts as
missing. Parameters are not compared here.

| Module | Present | Missing |
| --- | --- | --- |
"""


def print_paddles_names() -> None:
    """The part that runs under real Paddle."""
    import paddle

    modules = {name: module for name, module in sys.modules.items() if f"{name}.".startswith("paddle.")}
    names = {name: vars(each).get("__all__", ()) for name, each in modules.items() if "._" not in name}
    names |= {"paddle.Tensor": dir(paddle.Tensor), "paddle.nn.Layer": dir(paddle.nn.Layer)}
    public = {module: sorted({name for name in each if name[0] != "_"}) for module, each in names.items()}
    members = {"paddle.Tensor": dir(paddle.Tensor), "paddle.nn.Layer": dir(paddle.nn.Layer)}
    members["paddle.optimizer.Optimizer"] = dir(paddle.optimizer.Optimizer)
    public = {module: each for module, each in sorted(public.items()) if each}
    print(json.dumps([paddle.__version__, public, members]))


def is_present(module: str, name: str) -> bool:
    from paddlejax._compat.paths import Refused

    try:
        found = getattr(pkgutil.resolve_name(module.replace("paddle", "paddlejax", 1)), name)
    except (AttributeError, ImportError):
        return False
    return not (isinstance(found, type) and issubclass(found, Refused))


def write_missing(names: dict[str, list[str]]) -> None:
    """A line for each module and class. A member counts as present if an instance has it."""
    import paddlejax
    from paddlejax._compat.missing import LIST

    layer = paddlejax.nn.Linear(1, 1)
    instances = {"paddle.Tensor": layer.weight, "paddle.nn.Layer": layer}
    instances["paddle.optimizer.Optimizer"] = paddlejax.optimizer.SGD(parameters=layer.parameters())
    lines = []
    for owner, own in names.items():
        found = vars(instances[owner]) if owner in instances else ()
        missing = [x for x in own if not x.startswith("__") and x not in found and not is_present(owner, x)]
        lines += [" ".join([owner, *missing]) + "\n"] * bool(missing or owner in instances)
    LIST.write_text("".join(lines), encoding="ascii")


def main(python: str) -> None:
    answer = subprocess.check_output([python, __file__, "--names"], text=True)
    version, names, members = json.loads(answer.splitlines()[-1])
    write_missing(names | members)
    rows, present = [], 0
    for module, own in names.items():
        missing = [name for name in own if not is_present(module, name)]
        present += len(own) - len(missing)
        listed = "All" if len(missing) == len(own) > 3 else ", ".join(f"`{name}`" for name in missing)
        rows.append(f"| `{module}` | {len(own) - len(missing)} of {len(own)} | {listed} |\n")
    total = sum(map(len, names.values()))
    head = HEAD.format(version=version, present=present, total=total, share=present / total)
    PAGE.write_text(head + "".join(rows), encoding="utf-8")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    print_paddles_names() if sys.argv[1] == "--names" else main(sys.argv[1])
