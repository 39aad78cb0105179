"""Makes functions from text, with source that `linecache` holds, as a notebook does."""

import itertools
import linecache
import textwrap

import numpy as np

import paddlejax as paddle

_cells = itertools.count()


def define(text, **names):
    """The namespace in which `text` has run."""
    name, text = f"<cell {next(_cells)}>", textwrap.dedent(text)
    linecache.cache[name] = len(text), None, text.splitlines(keepends=True), name
    namespace = {"__name__": "notebook", "paddle": paddle, "nn": paddle.nn, **names}
    exec(compile(text, name, "exec"), namespace)
    return namespace


def floats(*values):
    return paddle.to_tensor(values, "float32")


def assert_same(got, expected):
    """A Python number may have become a tensor."""
    if isinstance(expected, (list, tuple)):
        assert type(got) is type(expected) and len(got) == len(expected)
        for pair in zip(got, expected):
            assert_same(*pair)
    elif isinstance(expected, dict):
        assert list(got) == list(expected)
        assert_same(list(got.values()), list(expected.values()))
    elif isinstance(expected, paddle.Tensor):
        assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
        np.testing.assert_allclose(got.numpy(), expected.numpy(), rtol=1e-5, atol=1e-6)
    elif isinstance(got, paddle.Tensor):
        np.testing.assert_allclose(got.item(), expected, rtol=1e-5)
    else:
        assert got == expected
