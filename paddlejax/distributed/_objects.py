"""Objects as bytes between ranks. Anyone who can reach a job's ports can send it bytes, so they are signed."""

from __future__ import annotations

import hmac
import io
import os
import pickle
from typing import NoReturn

from paddlejax._core.errors import PreconditionNotMet

SECRET = "PADDLEJAX_JOB_SECRET"
_SIGNATURE_BYTES = 32


class _PlainData(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> NoReturn:
        raise PreconditionNotMet(
            f"a peer sent an object of {module}.{name}, and without a secret only numbers, text and their containers "
            f"are read; set {SECRET} to the same long random text on every node"
        )


def _signature(data: bytes) -> bytes:
    return hmac.digest(os.fsencode(os.environ.get(SECRET, "")), data, "sha256")


def encoded(item: object) -> bytes:
    data = pickle.dumps(item)
    return _signature(data) + data


def decoded(message: bytes, sender: int) -> object:
    signature, data = message[:_SIGNATURE_BYTES], message[_SIGNATURE_BYTES:]
    if not hmac.compare_digest(signature, _signature(data)):
        raise PreconditionNotMet(f"the object from rank {sender} is not signed with this process's {SECRET}")
    return pickle.loads(data) if os.environ.get(SECRET) else _PlainData(io.BytesIO(data)).load()
