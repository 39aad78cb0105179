"""Paddle's error kinds, each derived from the built-in that Paddle raises for it."""

from __future__ import annotations

import sys

_LIBRARIES = ("paddlejax", "contextlib", "numpy")  # Ours, and the decorators that we use.
# What a kernel, a validator, JAX or NumPy raises for bad input.
KERNEL_ERRORS = (ArithmeticError, AttributeError, LookupError, MemoryError, NotImplementedError, TypeError, ValueError)


class PaddleError(Exception):
    """The base of every kind. The text starts with the kind, as in `(InvalidArgument) ...`."""

    def __str__(self) -> str:
        return f"({type(self).__name__}) {self.cause}"

    @property
    def cause(self) -> str:
        """The message without its kind."""
        return printable(" ".join(map(str, self.args)))

    def within(self, place: str) -> PaddleError:
        """The same error, saying in which file or op it arose."""
        return type(self)(f"{place}: {self.cause}")


class InvalidArgument(PaddleError, ValueError):
    """A value, shape or file that is not what the call needs."""


class InvalidType(PaddleError, TypeError):
    """An argument of the wrong type."""


class Unreadable(InvalidType):
    """Elements, or a size, were needed while a graph was being built."""

    def __str__(self) -> str:
        return f"(InvalidType) {self.cause}"


class NotFound(PaddleError, RuntimeError):
    """A file or name that does not exist."""


class OutOfRange(PaddleError, IndexError):
    """An index or axis past its limit."""


class AlreadyExists(PaddleError, RuntimeError):
    """A name that is taken."""


class ResourceExhausted(PaddleError, MemoryError):
    """Memory or another resource ran out."""


class PreconditionNotMet(PaddleError, RuntimeError):
    """A call that came too early, or in the wrong state."""


class PermissionDenied(PaddleError, RuntimeError):
    """An action that is not allowed."""


class ExecutionTimeout(PaddleError, RuntimeError):
    """Work that took too long."""


class Unimplemented(PaddleError, NotImplementedError):
    """An op or feature that is missing."""


class Unavailable(PaddleError, RuntimeError):
    """Something that exists but cannot be used here."""


class Fatal(PaddleError, SystemError):
    """A failure that nothing can follow."""


class External(PaddleError, OSError):
    """A failure in a device's runtime or another library."""


def printable(text: str) -> str:
    """`text` with its control characters escaped, so that a name from a file cannot drive a terminal."""
    return "".join(c if c.isprintable() or c == "\n" else c.encode("unicode_escape").decode() for c in text)


def as_paddle_error(error: Exception) -> PaddleError:
    """The kind that matches a built-in error from a kernel, a validator, JAX or NumPy."""
    if isinstance(error, PaddleError):
        return error
    if isinstance(error, NotImplementedError):
        return Unimplemented(str(error))
    if isinstance(error, MemoryError):
        return ResourceExhausted(str(error))
    if isinstance(error, IndexError):
        return OutOfRange(str(error))
    return InvalidArgument(str(error))


def user_line() -> str:
    """The innermost line of the stack that is not ours."""
    frame = sys._getframe()
    while frame.f_back and str(frame.f_globals.get("__name__")).partition(".")[0] in _LIBRARIES:
        frame = frame.f_back
    return f"{frame.f_code.co_filename}:{frame.f_lineno}"
