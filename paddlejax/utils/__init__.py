"""Helpers."""

from paddlejax.utils import dlpack, unique_name
from paddlejax.utils._requirements import deprecated, require_version, try_import
from paddlejax.utils._structures import *
from paddlejax.utils.install_check import run_check

__all__ = ["deprecated", "dlpack", "require_version", "run_check", "try_import", "unique_name"]
