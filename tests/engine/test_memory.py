import os
import platform
import sys

import pytest
from small_programs import python

from paddlejax._core import processor

LIBC, VERSION = platform.libc_ver()
IS_TUNED = LIBC == "glibc" and VERSION >= "2.35" and processor.cores() <= 8
FAULTS = """
import resource, threading

def count():
    for _ in range(3):
        before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
        b"x" * (80 << 20)
    print(resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before)

threading.Thread(target=count).start()
"""


@pytest.mark.skipif(not IS_TUNED, reason="this needs glibc 2.35 and at most eight cores")
@pytest.mark.parametrize(
    ("start", "variables", "is_reused"),
    [
        ([], {}, False),
        (["-m", "paddlejax"], {}, True),
        (["-m", "paddlejax"], {"MALLOC_ARENA_MAX": "2"}, False),
        (["-m", "paddlejax", "run", sys.executable], {}, True),
        (["-m", "paddlejax.distributed.launch", "--nproc_per_node=1", sys.executable], {}, True),
    ],
    ids=["import", "launcher", "tuned by the user", "run", "worker"],
)
def test_only_our_launchers_have_malloc_reuse_large_blocks(tmp_path, start, variables, is_reused):
    others = {name: value for name, value in os.environ.items() if not name.startswith(("MALLOC_", "GLIBC_"))}
    code = FAULTS if start else f"import paddlejax\n{FAULTS}"
    done = python(*start, "-c", code, env=others | variables, cwd=tmp_path)
    assert (int(done.stdout) < 20) == is_reused, done.stderr
