"""What `import paddlejax` leaves alone, and what it does not need."""

import os

from small_programs import python

SNAPSHOTS = """
import decimal, gc, locale, logging, os, random, signal, sys, threading, warnings
import google.protobuf.message, jax, jax.extend, numpy as np
from jax._src import xla_bridge

def snapshot():
    return {
        "environment": dict(os.environ),
        "JAX's options": dict(jax.config.values),
        "JAX's backends": xla_bridge.backends_are_initialized(),
        "warnings": (list(warnings.filters), warnings.showwarning),
        "signals": [signal.getsignal(number) for number in signal.valid_signals()],
        "NumPy": (np.geterr(), np.get_printoptions()),
        "random numbers": (random.getstate(), np.random.get_state()[1].tolist()),
        "threads": (threading.active_count(), threading.stack_size(), sys.getswitchinterval()),
        "recursion": sys.getrecursionlimit(),
        "gc": (gc.isenabled(), gc.get_threshold(), gc.get_freeze_count(), list(gc.callbacks)),
        "logging": (logging.root.level, list(logging.root.handlers), logging.getLoggerClass()),
        "hooks": (sys.excepthook, sys.displayhook, sys.gettrace(), sys.getprofile(), sys.stdout, sys.stderr),
        "imports": (list(sys.path), "paddle" in sys.modules),
        "formats": (locale.setlocale(locale.LC_ALL), repr(decimal.getcontext())),
    }

before = snapshot()
import paddlejax
print([name for name, state in snapshot().items() if state != before[name]])
paddlejax.get_device()
print(os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"])
"""
A_STRANGE_JAX = """
import builtins, jax, jax.extend, jax.interpreters

for module in jax.core, jax.extend.core, jax.extend.backend, jax.interpreters.ad, jax.interpreters.mlir:
    for name in [each for each in vars(module) if not each.startswith("__")]:
        delattr(module, name)
for name in [each for each in vars(jax.lax) if each.endswith("_p")]:
    delattr(jax.lax, name)
del jax.enable_x64

def importing(name, scope=None, *args, plain=builtins.__import__, **kwargs):
    is_ours = (scope or {}).get("__name__", "").startswith("paddlejax")
    if is_ours and name.startswith(("jax._", "jax.experimental", "jaxlib.")):
        raise ImportError(name)
    return plain(name, scope, *args, **kwargs)

builtins.__import__ = importing
import paddlejax, paddlejax._cli
"""


def test_importing_changes_nothing_and_first_use_spares_the_gpus_memory():
    done = python("-c", SNAPSHOTS, env={name: value for name, value in os.environ.items() if "XLA_" not in name})
    assert done.stdout == "[]\nfalse\n", done.stderr


def test_importing_needs_nothing_of_jax_that_is_private_or_unstable():
    done = python("-c", A_STRANGE_JAX)
    assert done.returncode == 0, done.stderr
