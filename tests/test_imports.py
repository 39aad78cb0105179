"""Imports point one way, wherever in a file they stand."""

import ast
import graphlib
import subprocess
import sys
from pathlib import Path

import paddlejax

ROOT = Path(paddlejax.__file__).parent
# A package may import only those before it. `__init__` gathers the API, and the last row is written against that.
ORDER = """
    _release _core _alias errors version reader ops _engine _formats
    _eager device random regularizer profiler tensor utils cuda fft linalg special io hub inference
    _builder autograd nn compat functional signal geometric sparse distribution vision text audio
    static jit quantization metric optimizer amp distributed callbacks hapi incubate interop
    _compat _jupyter __init__
    fluid _cli __main__
"""


def module_name(file):
    return ".".join(file.relative_to(ROOT.parent).with_suffix("").parts).removesuffix(".__init__")


MODULES = {module_name(file): ast.parse(file.read_text(encoding="utf-8")) for file in ROOT.rglob("*.py")}


def imported(nodes):
    """The modules of ours that these nodes import."""
    names = []
    for node in nodes:
        if isinstance(node, ast.Import):
            names += [each.name for each in node.names]
        elif isinstance(node, ast.ImportFrom):
            assert not node.level
            names += [path if (path := f"{node.module}.{each.name}") in MODULES else node.module for each in node.names]
    return MODULES.keys() & names


def package_of(module):
    return [*module.split("."), "__init__"][1]


def test_every_import_points_down():
    order = ORDER.split()
    assert sorted(order) == sorted(set(map(package_of, MODULES)))
    height = {module: order.index(package_of(module)) for module in MODULES}
    pairs = [(module, other) for module, tree in MODULES.items() for other in imported(ast.walk(tree))]
    assert [(module, other) for module, other in pairs if height[module] < height[other]] == []


def test_no_modules_need_each_other_to_run():
    """Within a package, two classes may still name each other in annotations."""

    def running(node):
        if not (isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"):
            yield node
            for child in ast.iter_child_nodes(node):
                yield from running(child)

    graph = {module: imported(running(tree)) for module, tree in MODULES.items()}
    assert set(graphlib.TopologicalSorter(graph).static_order()) == MODULES.keys()


def test_jit_takes_only_public_names_from_static():
    trees = [tree for module, tree in MODULES.items() if package_of(module) == "jit"]
    used = {other for tree in trees for other in imported(ast.walk(tree)) if package_of(other) == "static"}
    assert used == {"paddlejax.static"}


def test_heavy_libraries_wait_until_they_are_needed():
    heavy = {"flax", "optax", "scipy.special", "PIL", "cv2", "IPython", "rich"}
    code = f"import sys, paddlejax; print(sorted({heavy} & sys.modules.keys()))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"


def test_the_package_imports_where_there_is_no_fork():
    code = "import os, jax, concurrent.futures.thread; del os.fork, os.register_at_fork; import paddlejax"
    subprocess.run([sys.executable, "-c", code], check=True)
