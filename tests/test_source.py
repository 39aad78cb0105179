"""A kernel's extracted source stands alone."""

import builtins
import dis
import re
import subprocess
import sys
import types

import jax
import pytest

from paddlejax.errors import Unimplemented
from paddlejax.ops import OPS
from paddlejax.ops.registry import _declare
from paddlejax.ops.source import Module


def kernel_source(names):
    module = Module(reserved=["KERNELS"])
    rows = "".join(f"    {name!r}: {module.expression_for(OPS[name].function)},\n" for name in sorted(names))
    parts = ["\n".join(sorted(module.imports)), *module.definitions, f"KERNELS = {{\n{rows}}}\n"]
    return "\n\n\n".join(filter(None, parts))


def globals_read(code):
    yield from (each.argval for each in dis.get_instructions(code) if each.opname == "LOAD_GLOBAL")
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from globals_read(constant)


def execute(source):
    code, namespace = compile(source, "<kernels>", "exec"), {}
    exec(code, namespace)
    assert not set(globals_read(code)) - namespace.keys() - vars(builtins).keys()
    assert not namespace.keys() & vars(builtins).keys() - {"__doc__", "__builtins__"}
    imported = set(re.findall(r"^\s*(?:from|import) (\w+)", source, re.MULTILINE))
    assert imported <= {"jax", "numpy"} | sys.stdlib_module_names
    return namespace["KERNELS"]


def test_each_op_alone_and_all_together_resolve_every_name():
    for name in OPS:
        assert list(execute(kernel_source([name]))) == [name]
    assert execute(kernel_source(OPS)).keys() == OPS.keys()


def test_only_what_is_used_is_extracted():
    assert kernel_source(["tile"]).split("\n\n\n") == [
        "import jax.numpy as jnp",
        "def tile(x, *, repeat_times=(), xp=jnp):\n    return xp.tile(x, repeat_times)",
        "KERNELS = {\n    'tile': tile,\n}\n",
    ]


SCRIPT = """
import sys
sys.modules["paddlejax"] = None  # Importing it now fails.
import jax, jax.numpy as jnp, numpy as np
from kernels import KERNELS as K

x = jnp.arange(6.0).reshape(2, 3)
assert K["sum"](x, axis=(1,)).tolist() == [3, 12]
assert K["max"](x, axis=(0,)).tolist() == [3, 4, 5]
assert [part.tolist() for part in K["split"](x[0], sections=(1, -1))] == [[0], [1, 2]]  # It calls the builtin `sum`.
assert K["slice"](x, axes=(1,), starts=(1,), ends=(9,)).tolist() == [[1, 2], [4, 5]]
assert K["less_than"](x[0], x[0, 1]).tolist() == [True, False, False]
assert K["abs"](-x[1]).tolist() == [3, 4, 5]
assert K["scale"](x[0], scale=2.0, bias=1.0).tolist() == [1, 3, 5]
convolve = jax.jit(lambda image: K["conv2d"](image, jnp.ones((1, 1, 2, 2))))
assert convolve(x[None, None]).tolist() == [[[[8, 12]]]]
assert K["pool2d"](x[None, None], kernel_size=(2, 2), pooling_type="avg").tolist() == [[[[2, 3]]]]
"""


def test_kernels_give_the_right_values_where_paddlejax_cannot_be_imported(tmp_path):
    (tmp_path / "kernels.py").write_text(kernel_source(OPS))
    run = subprocess.run([sys.executable, "-c", SCRIPT], cwd=tmp_path, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr


@pytest.fixture
def declare(tmp_path, monkeypatch):
    """Puts the function `op` of a new module into the table, under the module's name."""
    monkeypatch.syspath_prepend(tmp_path)

    def declare(name, text):
        (tmp_path / f"{name}.py").write_text(f"from __future__ import annotations\n{text}")
        monkeypatch.setitem(OPS, name, _declare(name, __import__(name).op, {}))

    return declare


def test_names_that_two_modules_share_are_kept_apart_and_locals_left_alone(declare):
    template = """
_STEP, _UNUSED = {}, 0
def _helper(x):
    return x + _STEP
def op(x: Array, *, _STEP: int = _STEP) -> Array:
    return [_helper(x) * _STEP for x in [x]][0]
"""
    declare("clash_one", template.format(2))
    declare("clash_two", template.format(10))
    kernels = execute(kernel_source(["clash_one", "clash_two"]))
    assert [kernels["clash_one"](1), kernels["clash_two"](1), kernels["clash_two"](1, _STEP=2)] == [6, 110, 22]


def test_a_hand_written_gradient_comes_along(declare):
    text = """
import jax
@jax.custom_jvp
def _same(x):
    return x
@_same.defjvp
def _same_jvp(primals, tangents):
    return _same(*primals), 7 * tangents[0]
def op(x: Array) -> Array:
    return _same(x)
"""
    declare("with_gradient", text)
    assert jax.grad(execute(kernel_source(["with_gradient"]))["with_gradient"])(1.0) == 7


def test_another_library_is_refused_by_name(declare):
    declare("with_library", "import pytest\ndef op(x: Array) -> Array:\n    return pytest.approx(x)")
    with pytest.raises(Unimplemented, match="import pytest"):
        kernel_source(["with_library"])
