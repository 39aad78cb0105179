"""Helpers."""

from paddlejax.utils import dlpack, unique_name
from paddlejax.utils.install_check import run_check

__all__ = ["dlpack", "run_check", "unique_name"]
