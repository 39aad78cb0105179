"""Products of vectors and matrices."""

from __future__ import annotations

import functools
from string import ascii_letters
from typing import Any

import numpy as np

from paddlejax._core.errors import InvalidArgument
from paddlejax._eager.dispatch import call
from paddlejax._eager.tensor import Tensor
from paddlejax.ops.linalg import einsum_terms
from paddlejax.tensor._arguments import axis_of
from paddlejax.tensor._exports import export
from paddlejax.tensor._operands import promote


def matmul(
    x: Tensor, y: Tensor, transpose_x: bool = False, transpose_y: bool = False, name: str | None = None
) -> Tensor:
    """The matrix product, with the leading axes broadcast. A 1-D operand is a vector.

    [..., m, k] and [..., k, n] give [..., m, n]. `transpose_x` and `transpose_y` first swap that operand's last two
    axes.

    >>> paddle.matmul(paddle.ones([5, 2, 3]), paddle.ones([4, 3]), transpose_y=True).shape
    paddle.Size([5, 2, 4])
    """
    if transpose_x or transpose_y:
        return call("matmul", x, y, transpose_x=transpose_x, transpose_y=transpose_y)
    return call("matmul", x, y)


def mm(input: Tensor, mat2: Tensor, name: str | None = None) -> Tensor:
    """Another name for `matmul`.

    >>> paddle.mm(paddle.ones([2, 3]), paddle.ones([3, 4])).shape
    paddle.Size([2, 4])
    """
    return call("matmul", input, mat2)


def bmm(x: Tensor, y: Tensor, name: str | None = None) -> Tensor:
    """The products of two stacks of matrices: [b, m, k] and [b, k, n] give [b, m, n].

    >>> paddle.bmm(paddle.ones([5, 2, 3]), paddle.ones([5, 3, 4])).shape
    paddle.Size([5, 2, 4])
    """
    return call("bmm", x, y)


def mv(x: Tensor, vec: Tensor, name: str | None = None) -> Tensor:
    """A matrix times a vector."""
    return call("mv", x, vec)


def dot(x: Tensor, y: Tensor, name: str | None = None) -> Tensor:
    """The inner product of two vectors, as a 0-D tensor, or of two [n, d] matrices row by row, as [n]."""
    return call("dot", x, y)


def vecdot(x: Tensor, y: Tensor, axis: int = -1, name: str | None = None) -> Tensor:
    """The inner products along an axis, with `x` conjugated."""
    return call("sum", (call("conj", x) if x._dtype.kind == "c" else x) * y, axis=[axis])


def inner(x: Tensor, y: Tensor, name: str | None = None) -> Tensor:
    """The inner product of each row of `x` with each row of `y`."""
    return x * y if not (x.ndim and y.ndim) else _contracted(*promote(x, y), [-1], [-1])


def outer(x: Tensor, y: Tensor, name: str | None = None) -> Tensor:
    """The matrix of each element of `x` times each element of `y`."""
    x, y = promote(x, y)
    return call("multiply", call("reshape", x, shape=[-1, 1]), call("reshape", y, shape=[1, -1]))


ger = outer


def kron(x: Tensor, y: Tensor, name: str | None = None) -> Tensor:
    """The Kronecker product."""
    return call("kron", *promote(x, y))


def cross(x: Tensor, y: Tensor, axis: int | None = 9, name: str | None = None) -> Tensor:
    """The cross product along `axis`, by default the first of size 3."""
    return call("cross", *promote(x, y), axis=9 if axis is None else axis)


def addmm(
    input: Tensor, x: Tensor, y: Tensor, beta: float = 1.0, alpha: float = 1.0, name: str | None = None
) -> Tensor:
    """`beta * input + alpha * (x @ y)` for matrices. `input` broadcasts to the product."""
    return call("addmm", input, x, y, beta=beta, alpha=alpha)


def baddbmm(
    input: Tensor, x: Tensor, y: Tensor, beta: float = 1.0, alpha: float = 1.0, name: str | None = None
) -> Tensor:
    """`addmm` for stacks of matrices. A 2-D `input` holds one row for each of them."""
    input = call("unsqueeze", input, axis=[1]) if input.ndim == 2 else input
    return call("baddbmm", input, x, y, beta=beta, alpha=alpha)


def tensordot(x: Tensor, y: Tensor, axes: Any = 2, name: str | None = None) -> Tensor:
    """Sum products over the last `axes` of `x` and the first of `y`, or over one list of axes, or a list for each."""
    axes = axes.tolist() if isinstance(axes, Tensor | np.integer) else axes
    if isinstance(axes, int):
        left, right = list(range(x.ndim - axes, x.ndim)), list(range(axes))
    elif axes and not isinstance(axes[0], int):
        left, right = list(axes[0]), list(axes[-1])
        left, right = left + right[len(left) :], right + left[len(right) :]  # The shorter follows the longer.
    else:
        left = right = list(axes)
    x, y = promote(x, y)
    for a, b in zip(left, right):
        if (x._shape[axis_of(x, a)] == 1) != (y._shape[axis_of(y, b)] == 1):  # It broadcasts.
            x, y = (call("sum", each, axis=[axis], dtype=each._dtype, keepdim=True) for each, axis in ((x, a), (y, b)))
    return _contracted(x, y, left, right)


def _contracted(x: Tensor, y: Tensor, left: list[int], right: list[int]) -> Tensor:
    pairs = {axis_of(y, b): axis_of(x, a) for a, b in zip(left, right)}
    if len(set(pairs.values())) < len(left) or any((x._shape[a] == 1) != (y._shape[b] == 1) for b, a in pairs.items()):
        raise InvalidArgument(f"axes {left} of shape {list(x._shape)} do not pair up with {right} of {list(y._shape)}")
    first = ascii_letters[: x.ndim]
    second = "".join(ascii_letters[pairs.get(axis, x.ndim + axis)] for axis in range(y.ndim))
    return einsum(f"{first},{second}->{''.join(c for c in first + second if (c in first) != (c in second))}", x, y)


def vander(x: Tensor, n: int | None = None, increasing: bool = False, name: str | None = None) -> Tensor:
    """The matrix whose columns are the first `n` powers of a vector, by default falling."""
    if x.ndim != 1 or (n is not None and n < 0):
        raise InvalidArgument(f"vander needs a vector and n >= 0, got shape {list(x._shape)} and {n}")
    n = x._shape[0] if n is None else n
    factors = call("tile", call("unsqueeze", x, axis=[1]), repeat_times=[1, max(n - 1, 0)])
    ones = call("full_like", call("unsqueeze", x, axis=[1]), value=1)
    powers = call("cumprod", call("concat", [ones, factors], axis=1), dim=1)[:, :n]
    return powers if increasing else call("flip", powers, axis=[1])


def einsum(equation: str, *operands: Any) -> Tensor:
    """Sum products of the operands over the axes that `equation` names, in Einstein's notation.

    The letters after `->` are the result's axes, and `...` stands for those that have no letter.

    >>> paddle.einsum("bqd,bkd->bqk", paddle.ones([2, 3, 8]), paddle.ones([2, 5, 8])).shape
    paddle.Size([2, 3, 5])
    """
    tensors = list(operands[0] if len(operands) == 1 and isinstance(operands[0], (list, tuple)) else operands)
    if not tensors:
        raise AssertionError("einsum needs at least one operand")
    shapes = tuple([tuple([n if type(n) is int else 1 for n in each._shape]) for each in tensors])  # 1 suits any size.
    for taken, step in _einsum_steps(equation.replace(" ", ""), shapes):
        chosen = [tensors.pop(position) for position in taken]
        tensors.append(call("einsum", chosen, equation=step)[0])
    return tensors[0]


@functools.lru_cache(1024)
def _einsum_steps(equation: str, shapes: tuple[tuple[int, ...], ...]) -> list[tuple[list[int], str]]:
    """Paddle's op takes one or two operands, and an explicit equation in small letters.

    Each step takes the operands at some falling positions, and its result joins the rest at the end.
    """
    terms, output = einsum_terms(equation, list(map(len, shapes)))
    try:
        stand_ins = [np.broadcast_to(0, shape) for shape in shapes]
        (_, *path), _ = np.einsum_path(f"{','.join(terms)}->{output}", *stand_ins, optimize=("greedy", 2**62))
    except (IndexError, ValueError) as error:
        raise InvalidArgument(f"einsum: {equation!r} does not suit shapes {list(map(list, shapes))}: {error}") from None
    if len(path[0]) > 2:  # NumPy leaves a plain product whole.
        path = [(0, 1)] * (len(terms) - 1)
    steps = []
    for positions in path:
        chosen = [terms.pop(position) for position in sorted(positions, reverse=True)]
        labels = dict.fromkeys("".join(chosen))
        terms.append("".join(c for c in labels if c in "".join(terms) + output) if terms else output)
        step = f"{','.join(chosen)}->{terms[-1]}".translate(dict(zip(map(ord, labels), ascii_letters)))
        steps.append((sorted(positions, reverse=True), step))
    return steps


__all__ = export(globals(), "addmm baddbmm")
