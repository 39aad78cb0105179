"""Audio features, WAV files and data sets."""

from paddlejax.audio import backends, datasets, features, functional
from paddlejax.audio.backends import info, load, save

__all__ = ["backends", "datasets", "features", "functional", "info", "load", "save"]
