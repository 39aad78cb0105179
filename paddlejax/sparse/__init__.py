"""Sparse tensors in COO and CSR layout, in dygraph. Index work is done on the host, and values have gradients."""

from paddlejax.sparse import _functions, creation, nn
from paddlejax.sparse._functions import *
from paddlejax.sparse.creation import *

__all__ = [*creation.__all__, *_functions.__all__]
