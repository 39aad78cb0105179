"""Imports point one way. One inside a function is a deliberate exception, and is not counted."""

import ast
import graphlib
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import paddlejax

ROOT = Path(paddlejax.__file__).parent
APART = ("utils.unique_name", "_compat.paths", "_compat.table")  # They lie below their own packages.
FOUNDATION = {
    "_core": set(),
    "ops": {"_core"},
    "_engine": {"_core", "ops"},
    "_formats": {"_core", "ops", "_engine"},
    "_eager": {"_core", "ops", "_engine", "utils.unique_name"},
}


def part_of(path):
    return next((each for each in APART if f"{path}.".startswith(f"{each}.")), path.partition(".")[0])


def imports():
    graph = defaultdict(set)
    for file in ROOT.rglob("*.py"):
        own = part_of(".".join(file.relative_to(ROOT).with_suffix("").parts))
        for node in ast.parse(file.read_text(encoding="utf-8")).body:
            if isinstance(node, ast.ImportFrom) and node.module.partition(".")[0] == "paddlejax":
                graph[own] |= {part_of(f"{node.module}.{each.name}".partition(".")[2]) for each in node.names} - {own}
    return graph


def test_no_folders_import_each_other():
    graph = imports()
    assert list(graphlib.TopologicalSorter(graph).static_order())
    assert {name: graph[name] for name in FOUNDATION} == FOUNDATION


def test_heavy_libraries_wait_until_they_are_needed():
    heavy = {"flax", "optax", "scipy.special", "PIL", "cv2", "IPython", "rich"}
    code = f"import sys, paddlejax; print(sorted({heavy} & sys.modules.keys()))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"


def test_the_package_imports_where_there_is_no_fork():
    code = "import os, jax, concurrent.futures.thread; del os.fork, os.register_at_fork; import paddlejax"
    subprocess.run([sys.executable, "-c", code], check=True)
