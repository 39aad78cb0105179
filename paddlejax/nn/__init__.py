"""Layers, and what goes with them."""

from paddlejax._eager.parameter import Parameter
from paddlejax.nn import attention, functional, init, initializer, layer, quant, utils
from paddlejax.nn.clip import ClipGradByGlobalNorm, ClipGradByNorm, ClipGradByValue
from paddlejax.nn.decode import BeamSearchDecoder, dynamic_decode
from paddlejax.nn.layer import *
from paddlejax.nn.utils import spectral_norm

# Paddle also has PyTorch's spellings of these families, such as Conv2d.
_RESPELT = (
    "Adaptive",
    "Circular",
    "Constant",
    "Conv",
    "LPPool",
    "MaxUnPool",
    "Reflection",
    "Replication",
    "Upsampling",
    "Zero",
)
globals().update(
    {
        name.replace("UnPool", "Unpool")[:-1] + "d": each
        for name, each in vars(layer).items()
        if name.startswith(_RESPELT) and name.endswith("D")
    }
)
