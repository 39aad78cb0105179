import os
import platform

import pytest
from small_programs import python

from paddlejax._core import processor

LIBC, VERSION = platform.libc_ver()
IS_TUNED = LIBC == "glibc" and VERSION >= "2.35" and processor.cores() <= 8
FAULTS = """
import resource, threading, paddlejax

def count():
    for _ in range(3):
        before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
        b"x" * (80 << 20)
    print(resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before)

threading.Thread(target=count).start()
"""


@pytest.mark.skipif(not IS_TUNED, reason="this needs glibc 2.35 and at most eight cores")
@pytest.mark.parametrize(("variables", "is_reused"), [({}, True), ({"MALLOC_ARENA_MAX": "2"}, False)])
def test_a_large_block_is_reused_unless_the_user_has_tuned_malloc(variables, is_reused):
    others = {name: value for name, value in os.environ.items() if not name.startswith(("MALLOC_", "GLIBC_"))}
    assert (int(python("-c", FAULTS, env=others | variables).stdout) < 20) == is_reused
