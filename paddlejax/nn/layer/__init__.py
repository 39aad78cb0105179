"""The layers, by family."""

from paddlejax.nn.layer._many_classes import *
from paddlejax.nn.layer._padding import *
from paddlejax.nn.layer.activation import *
from paddlejax.nn.layer.common import *
from paddlejax.nn.layer.container import *
from paddlejax.nn.layer.conv import *
from paddlejax.nn.layer.layers import *
from paddlejax.nn.layer.loss import *
from paddlejax.nn.layer.norm import *
from paddlejax.nn.layer.pooling import *
from paddlejax.nn.layer.rnn import *
from paddlejax.nn.layer.transformer import *
from paddlejax.nn.layer.vision import *
