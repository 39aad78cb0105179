"""Products of vectors and matrices."""

from __future__ import annotations

from typing import Any

from paddlejax.core.errors import InvalidArgument
from paddlejax.eager.dispatch import call
from paddlejax.eager.tensor import Tensor
from paddlejax.tensor._exports import export
from paddlejax.tensor._operands import promote


def matmul(
    x: Tensor, y: Tensor, transpose_x: bool = False, transpose_y: bool = False, name: str | None = None
) -> Tensor:
    """The matrix product, with the leading axes broadcast. A 1-D operand is a vector."""
    if transpose_x or transpose_y:
        return call("matmul", x, y, transpose_x=transpose_x, transpose_y=transpose_y)
    return call("matmul", x, y)


def mm(input: Tensor, mat2: Tensor, name: str | None = None) -> Tensor:
    """Another name for `matmul`."""
    return call("matmul", input, mat2)


def bmm(x: Tensor, y: Tensor, name: str | None = None) -> Tensor:
    """The products of two equally long stacks of matrices."""
    return call("bmm", x, y)


def mv(x: Tensor, vec: Tensor, name: str | None = None) -> Tensor:
    """A matrix times a vector."""
    if (x.ndim, vec.ndim) != (2, 1):
        raise InvalidArgument(f"mv needs a matrix and a vector, got shapes {list(x._shape)} and {list(vec._shape)}")
    return call("matmul", x, vec)


def dot(x: Tensor, y: Tensor, name: str | None = None) -> Tensor:
    """The inner product of two vectors, or of two matrices row by row."""
    return call("_dot", x, y)


def vecdot(x: Tensor, y: Tensor, axis: int = -1, name: str | None = None) -> Tensor:
    """The inner products along an axis, with `x` conjugated."""
    return call("sum", call("_conj", x) * y, axis=[axis])


def inner(x: Tensor, y: Tensor, name: str | None = None) -> Tensor:
    """The inner product of each row of `x` with each row of `y`."""
    return call("_product", *promote(x, y), function="inner")


def outer(x: Tensor, y: Tensor, name: str | None = None) -> Tensor:
    """The matrix of each element of `x` times each element of `y`."""
    return call("_product", *promote(x, y), function="outer")


ger = outer


def kron(x: Tensor, y: Tensor, name: str | None = None) -> Tensor:
    """The Kronecker product."""
    return call("_product", *promote(x, y), function="kron")


def cross(x: Tensor, y: Tensor, axis: int | None = 9, name: str | None = None) -> Tensor:
    """The cross product along `axis`, by default the first of size 3."""
    if x._shape != y._shape or 3 not in x._shape:
        raise InvalidArgument(f"cross needs one shape with an axis of size 3, got {x.shape} and {y.shape}")
    return call("_cross", *promote(x, y), axis=x._shape.index(3) if axis in (9, None) else axis)


def addmm(
    input: Tensor, x: Tensor, y: Tensor, beta: float = 1.0, alpha: float = 1.0, name: str | None = None
) -> Tensor:
    """`beta * input + alpha * (x @ y)` for matrices. `input` broadcasts to the product."""
    return call("_add_product", input, x, y, beta=beta, alpha=alpha, rank=2)


def baddbmm(
    input: Tensor, x: Tensor, y: Tensor, beta: float = 1.0, alpha: float = 1.0, name: str | None = None
) -> Tensor:
    """`addmm` for stacks of matrices. A 2-D `input` holds one row for each of them."""
    input = call("unsqueeze", input, axis=[1]) if input.ndim == 2 else input
    return call("_add_product", input, x, y, beta=beta, alpha=alpha, rank=3)


def tensordot(x: Tensor, y: Tensor, axes: Any = 2, name: str | None = None) -> Tensor:
    """Sum products over the last `axes` of `x` and the first of `y`, or over one list of axes, or a list for each."""
    axes = axes.tolist() if isinstance(axes, Tensor) else axes
    if isinstance(axes, int):
        left, right = list(range(x.ndim - axes, x.ndim)), list(range(axes))
    elif axes and not isinstance(axes[0], int):
        left, right = list(axes[0]), list(axes[-1])
        left, right = left + right[len(left) :], right + left[len(right) :]  # The shorter follows the longer.
    else:
        left = right = list(axes)
    return call("_tensordot", *promote(x, y), left=left, right=right)


def vander(x: Tensor, n: int | None = None, increasing: bool = False, name: str | None = None) -> Tensor:
    """The matrix whose columns are the first `n` powers of a vector, by default falling."""
    return call("_vander", x, n=n, increasing=increasing)


def einsum(equation: str, *operands: Any) -> Tensor:
    """Sum products of the operands over the axes that `equation` names, in Einstein's notation."""
    tensors = list(operands[0] if len(operands) == 1 and isinstance(operands[0], (list, tuple)) else operands)
    if not tensors:
        raise AssertionError("einsum needs at least one operand")
    return call("_einsum", tensors, equation=equation.replace(" ", ""))


__all__ = export(globals(), "addmm baddbmm")
