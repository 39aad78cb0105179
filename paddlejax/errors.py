"""Paddle's error kinds. Each derives from the built-in that Paddle raises, and its text starts with `(Kind)`."""

from paddlejax._core.errors import (
    AlreadyExists,
    ExecutionTimeout,
    External,
    Fatal,
    InvalidArgument,
    InvalidType,
    NotFound,
    OutOfRange,
    PaddleError,
    PermissionDenied,
    PreconditionNotMet,
    ResourceExhausted,
    Unavailable,
    Unimplemented,
)

__all__ = [
    "AlreadyExists",
    "ExecutionTimeout",
    "External",
    "Fatal",
    "InvalidArgument",
    "InvalidType",
    "NotFound",
    "OutOfRange",
    "PaddleError",
    "PermissionDenied",
    "PreconditionNotMet",
    "ResourceExhausted",
    "Unavailable",
    "Unimplemented",
]
