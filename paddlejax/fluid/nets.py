"""Small groups of layers."""

from __future__ import annotations

from typing import Any

from paddlejax._core.errors import InvalidArgument
from paddlejax.fluid import layers
from paddlejax.fluid._adapting import advice, renamed
from paddlejax.nn import functional as F

__getattr__ = advice(__name__)


def _conv_pool(**arguments: Any) -> Any:
    """A convolution and then a pool."""
    pool = {name: arguments.pop(name) for name in list(arguments) if "pool" in name}
    return layers.pool2d(layers.conv2d(**arguments), **pool)


def _conv_group(input: Any, sizes: Any, act: Any, pool_size: Any, pool_stride: Any, pool_type: str, **each: Any) -> Any:
    """Convolutions, each perhaps with batch norm and dropout, and then a pool. A setting is one value or a list."""
    columns = [value if isinstance(value, (list, tuple)) else [value] * len(sizes) for value in each.values()]
    if any(len(column) != len(sizes) for column in columns):
        raise InvalidArgument(f"each list of settings needs {len(sizes)} values, one for each of conv_num_filter")
    for filters, padding, size, attr, has_norm, drop_rate in zip(sizes, *columns):
        input = layers.conv2d(input, filters, size, padding=padding, param_attr=attr, act=None if has_norm else act)
        if has_norm:
            input = layers.batch_norm(input, act=act)
            input = layers.dropout(input, drop_rate) if drop_rate else input
    return layers.pool2d(input, pool_size, pool_type, pool_stride)


simple_img_conv_pool = renamed(
    "simple_img_conv_pool",
    _conv_pool,
    "input num_filters filter_size pool_size pool_stride pool_padding=0 pool_type='max' global_pooling=False "
    "conv_stride>stride=1 conv_padding>padding=0 conv_dilation>dilation=1 conv_groups>groups=1 param_attr=None "
    "bias_attr=None act=None use_cudnn>_=True",
)
img_conv_group = renamed(
    "img_conv_group",
    _conv_group,
    "input conv_num_filter>sizes pool_size conv_padding=1 conv_filter_size=3 conv_act>act=None param_attr=None "
    "conv_with_batchnorm=False conv_batchnorm_drop_rate=0.0 pool_stride=1 pool_type='max' use_cudnn>_=True",
)
glu = renamed("glu", F.glu, "input>x dim>axis=-1")
