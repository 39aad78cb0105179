"""Image data sets, read from the given files or from Paddle's cache folder, which is filled by downloading."""

from paddlejax.vision.datasets._published import MNIST, VOC2012, Cifar10, Cifar100, FashionMNIST, Flowers
from paddlejax.vision.datasets.folder import DatasetFolder, ImageFolder

__all__ = ["MNIST", "VOC2012", "Cifar10", "Cifar100", "DatasetFolder", "FashionMNIST", "Flowers", "ImageFolder"]
