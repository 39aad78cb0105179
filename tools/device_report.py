"""Runs the device tests and the accelerator benchmark on whatever device JAX has, and writes a report in Markdown.

    python tools/device_report.py REPORT.md [ARGUMENTS FOR benchmarks/accelerator.py]

It needs the `test` extra and PyTorch. The report is written as it goes, so a run that is cut short leaves its part.
"""

import os
import subprocess
import sys
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
# Every op and snippet as compiled code, against Paddle's recorded answers, and then whole steps and programs.
TESTS = [
    "tests/ops/test_ops.py",
    "tests/eager",
    "tests/engine/test_same_answer.py",
    "tests/engine/test_padded_steps.py",
]
TESTS += ["tests/engine/test_bounded.py"]
SELECTED = "xla or cudnn or test_padded_steps or test_bounded"
EXACT = {"FLAGS_cudnn_allow_tf32": "0"}  # The answers were recorded on a CPU.


def main(report="", *benchmark_arguments):
    if not report or report.startswith("-"):
        sys.exit(__doc__)
    pytest = ["-m", "pytest", "-q", "--tb=line", "--numprocesses=auto", "--dist=worksteal", "-k", SELECTED, *TESTS]
    parts = {
        "Machine": ["-m", "paddlejax", "doctor"],
        "Benchmark": ["benchmarks/accelerator.py", *benchmark_arguments],
        "Tests": pytest,
    }
    variables = os.environ | {"PYTHONUNBUFFERED": "1", "PADDLEJAX_CACHE_DIR": ""}
    failed = []
    with open(report, "w", buffering=1) as file:
        for title, arguments in parts.items():
            fence, start = "" if title == "Benchmark" else "```\n", time.monotonic()
            file.write(f"## {title}\n\n{fence}")
            status = subprocess.call(
                [sys.executable, *arguments], cwd=ROOT, env=variables | (EXACT if title == "Tests" else {}), stdout=file
            )
            file.write(f"{fence}\n{'Failed' if status else 'Finished'} after {time.monotonic() - start:.0f} s.\n\n")
            failed += [title] * bool(status)
    sys.exit(f"{' and '.join(failed)} failed; see {report}" if failed else 0)


if __name__ == "__main__":
    main(*sys.argv[1:])
