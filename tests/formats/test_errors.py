"""`paddlejax.errors`."""

import pickle

import pytest

from paddlejax import errors
from paddlejax._core.errors import as_paddle_error

BUILT_INS = {
    "InvalidArgument": ValueError,
    "InvalidType": TypeError,
    "OutOfRange": IndexError,
    "ResourceExhausted": MemoryError,
    "Unimplemented": NotImplementedError,
    "Fatal": SystemError,
    "External": OSError,
    **dict.fromkeys(
        ["NotFound", "AlreadyExists", "PreconditionNotMet", "PermissionDenied", "ExecutionTimeout", "Unavailable"],
        RuntimeError,
    ),
}


@pytest.mark.parametrize("name", sorted(set(errors.__all__) - {"PaddleError"}))
def test_each_kind_is_paddles_built_in_and_starts_with_its_name(name):
    error = getattr(errors, name)("it broke").within("m.json")
    for each in (error, pickle.loads(pickle.dumps(error))):  # Errors cross from worker processes.
        assert isinstance(each, BUILT_INS[name]) and isinstance(each, errors.PaddleError)
        assert str(each) == f"({name}) m.json: it broke"


def test_control_characters_from_a_file_are_escaped_once():
    assert str(errors.NotFound("模型\x1b[2J").within("a")) == "(NotFound) a: 模型\\x1b[2J"


@pytest.mark.parametrize("name", ["InvalidArgument", "OutOfRange", "ResourceExhausted", "Unimplemented"])
def test_a_kernels_built_in_error_gets_its_kind(name):
    assert str(as_paddle_error(BUILT_INS[name]("why"))) == f"({name}) why"
