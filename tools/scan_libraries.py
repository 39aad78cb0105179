"""Lists what libraries take from Paddle and paddlejax lacks, by how many of them use it.

    python tools/scan_libraries.py --paddle PYTHON [--paddle PYTHON] FOLDER ...

Each FOLDER is a library's source. It is `paddlejax check`, less the names that none of the given Paddles has either.
"""

from __future__ import annotations

import argparse
import json
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

# Runs under real Paddle, and prints those of the names on its input that exist.
ASK = """
import functools, importlib, inspect, json, sys, paddle

def step(found, name):
    return getattr(found, name) if hasattr(found, name) else importlib.import_module(f"{found.__name__}.{name}")

def exists(subject):
    name, _, keyword = subject.rstrip("=)").partition("(")
    try:
        found = sys.modules.get(name) or functools.reduce(step, name.split(".")[1:], paddle)
        return not keyword or keyword in inspect.signature(found).parameters
    except Exception:
        return False

print(json.dumps([paddle.__version__, [each for each in json.load(sys.stdin) if exists(each)]]))
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folders", metavar="FOLDER", type=Path, nargs="+")
    parser.add_argument("--paddle", metavar="PYTHON", action="append", required=True, help="it has real Paddle")
    options, users, places = parser.parse_args(), defaultdict(set), {}
    for folder in options.folders:
        report = subprocess.run([sys.executable, "-m", "paddlejax", "check", "--json", folder], capture_output=True)
        for finding in json.loads(report.stdout)["findings"]:
            if finding["kind"] == "unsupported":
                users[finding["subject"]].add(folder.name)
                places.setdefault(finding["subject"], f"{finding['file']}:{finding['line']}")
    releases = defaultdict(list)
    for python in options.paddle:
        answer = subprocess.run([python, "-c", ASK], input=json.dumps(list(users)), capture_output=True, text=True)
        release, names = json.loads(answer.stdout.splitlines()[-1])
        for name in names:
            releases[name].append(release)
    for name in sorted(releases, key=lambda name: (-len(users[name]), name)):
        print(name, " ".join(releases[name]), " ".join(sorted(users[name])), places[name], sep="\t")


if __name__ == "__main__":
    main()
