"""Installs paddlejax into a virtual environment inside the checkout, then runs its demo or its tests.

python3 tools/start.py demo [ARGS]
python3 tools/start.py test [--quick] [PYTEST ARGS]
"""

import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
TASKS = {  # What each installs, and what it runs.
    "demo": (".", ["paddlejax", "demo"]),
    "test": (".[test]", ["pytest", "-q", "--numprocesses=auto", "--maxprocesses=4", "--dist=worksteal"]),
}


def run(*command):
    if status := subprocess.call(list(map(str, command)), cwd=ROOT):
        sys.exit(status)


def main(task="", *args):
    if task not in TASKS:
        sys.exit(__doc__)
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit(f"paddlejax needs Python 3.11 or later, and this is {sys.version.split()[0]}")
    requirement, module = TASKS[task]
    folder = ROOT / f".venv-{sys.version_info.major}.{sys.version_info.minor}"
    programs = folder / ("Scripts" if os.name == "nt" else "bin")
    if not any(programs.glob("pip*")):  # It comes last, so its absence also shows a set-up that was interrupted.
        run(sys.executable, "-m", "venv", folder)
    print(f"Installing into {folder.name}; the first time takes a minute or two.", flush=True)
    run(programs / "python", "-m", "pip", "install", "--quiet", "--disable-pip-version-check", "-e", requirement)
    run(programs / "python", "-m", *module, *args)


if __name__ == "__main__":
    main(*sys.argv[1:])
