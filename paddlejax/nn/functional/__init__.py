"""The functions behind the layers."""

from paddlejax.nn.functional.common import *
