"""Small cases for every op, by topic. After changing `tables/TOPIC.py`, record it with `tools/record_ops.py`."""

import runpy
from pathlib import Path

from op_notation import restart


def cases_of(path):
    restart()  # A table's random inputs must not depend on the others'.
    return runpy.run_path(str(path))["CASES"]


TABLES = {path.stem: cases_of(path) for path in sorted(Path(__file__).parent.glob("tables/*.py"))}
CASES = [case for cases in TABLES.values() for case in cases]
