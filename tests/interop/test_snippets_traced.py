"""Every function that a snippet differentiates can be traced and differentiated by JAX too, with x64 off."""

import warnings

import jax
import pytest
import snippets

import paddlejax as paddle
from paddlejax._core.errors import Unreadable
from paddlejax.interop import as_jax_function, to_jax

READS_ELEMENTS = ("x[x > 0]", "masked_select", "linalg.eig(", ".numpy()")
TOPICS = [path for path in sorted(snippets.HERE.glob("cases/*.txt")) if "d(" in path.read_text(encoding="utf-8")]


@pytest.mark.parametrize("path", TOPICS, ids=lambda path: path.stem)
@pytest.mark.slow
def test_what_the_tape_differentiates_jax_traces(path, monkeypatch):
    def traced(self, function, *inputs):
        def total(arrays):
            result = as_jax_function(function)(*arrays, rng=jax.random.key(0))
            return abs(jax.tree.leaves(result)[0]).sum()

        try:
            with warnings.catch_warnings(action="error"):
                jax.eval_shape(jax.grad(total, allow_int=True), to_jax(inputs))
        except Unreadable:
            if not any(name in line for name in READS_ELEMENTS):
                faults.append(f"{line}: it reads elements")
        except Exception as error:
            faults.append(f"{line}: {error!r}")

    faults = []
    for line in snippets.lines_of(path):
        if "d(" in line and "raises" not in str(snippets.outcome(paddle, line))[:9]:
            with monkeypatch.context() as patch:
                patch.setattr(snippets.Inputs, "d", traced)
                snippets.outcome(paddle, line)
    assert faults == [], "\n".join(faults)
