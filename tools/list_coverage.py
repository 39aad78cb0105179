"""Write docs/coverage.md: which of real Paddle's public names paddlejax has.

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
    print(json.dumps([paddle.__version__, {module: each for module, each in sorted(public.items()) if each}]))


def is_present(module: str, name: str) -> bool:
    from paddlejax._compat.paths import Refused

    try:
        found = getattr(pkgutil.resolve_name(module.replace("paddle", "paddlejax", 1)), name)
    except (AttributeError, ImportError):
        return False
    return not (isinstance(found, type) and issubclass(found, Refused))


def main(python: str) -> None:
    version, names = json.loads(subprocess.check_output([python, __file__, "--names"], text=True).splitlines()[-1])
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
