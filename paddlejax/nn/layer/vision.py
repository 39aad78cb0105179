"""Layers that rearrange pixels."""

from __future__ import annotations

from paddlejax.nn import functional as F
from paddlejax.nn.layer._applies import Applies

__all__ = ["ChannelShuffle", "PixelShuffle", "PixelUnshuffle"]


# fmt: off
class PixelShuffle(Applies, function=F.pixel_shuffle, shows="upscale_factor", stores="_{}"): ...
class PixelUnshuffle(Applies, function=F.pixel_unshuffle, shows="downscale_factor", stores="_{}"): ...
class ChannelShuffle(Applies, function=F.channel_shuffle, shows="groups", stores="_{}"): ...
# fmt: on
