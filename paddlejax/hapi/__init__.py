"""The high-level API."""

from paddlejax import callbacks
from paddlejax._core.imports import announce as _announce
from paddlejax.hapi._summary import flops, summary
from paddlejax.hapi.model import Model

__all__ = ["Model", "callbacks", "flops", "summary"]
_announce(__name__)
