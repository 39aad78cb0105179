"""The well-known image data sets. Archives are read in place, never unpacked."""

from __future__ import annotations

import gzip
import io
import math
import tarfile
from collections.abc import Callable
from typing import Any

import numpy as np
from PIL import Image

from paddlejax._core.errors import InvalidArgument
from paddlejax._eager.dtypes import get_default_dtype
from paddlejax._formats.pickles import read_pickle
from paddlejax.io._datasets import Dataset
from paddlejax.io._sources import choice, members
from paddlejax.utils.download import _dataset_file
from paddlejax.vision.image import _chosen

Transform = Callable[[Any], Any] | None


class _Images(Dataset[Any]):
    labels: Any

    def __init__(self, mode: str, modes: Any, transform: Transform, backend: str | None) -> None:
        self.mode, self.transform, self.backend = choice("mode", mode, modes), transform, _chosen(backend)
        self.dtype = get_default_dtype()

    def _finish(self, image: Any) -> Any:
        """An array or a PIL image as the backend's kind, transformed."""
        if self.backend == "cv2":
            image = np.array(image)
        elif isinstance(image, np.ndarray):
            image = Image.fromarray(image.astype(np.uint8))
        image = image if self.transform is None else self.transform(image)
        return image.astype(self.dtype) if self.backend == "cv2" else image

    def __len__(self) -> int:
        return len(self.labels)


def _idx(path: str, rank: int) -> Any:
    try:
        with gzip.open(path) as file:
            magic, *shape = np.frombuffer(file.read(4 + 4 * rank), ">u4").tolist()
            if magic != 0x800 + rank:
                raise ValueError(f"it starts with {magic:#x}")
            return np.frombuffer(file.read(), np.uint8, math.prod(shape)).reshape(shape)
    except (gzip.BadGzipFile, EOFError, ValueError) as error:
        raise InvalidArgument(f"{path} is not a gzipped IDX file with {rank} axes: {error}") from None


class MNIST(_Images):
    """Handwritten digits: 28 by 28 gray images, and labels of shape [1]."""

    NAME, URL_PREFIX = "mnist", "https://dataset.bj.bcebos.com/mnist/"
    _TRAIN_MD5 = "f68b3c2dcbeaaa9fbdd348bbdeb94873", "d53e105ee54ea40749a09fcbcd1e9432"
    _TEST_MD5 = "9fb629c4189551a2d022fa330f9573f3", "ec29112dd5afa0611ce80d1b7f02629c"

    def __init__(
        self,
        image_path: str | None = None,
        label_path: str | None = None,
        mode: str = "train",
        transform: Transform = None,
        download: bool = True,
        backend: str | None = None,
    ) -> None:
        super().__init__(mode, ("train", "test"), transform, backend)
        part, sums = ("train", self._TRAIN_MD5) if self.mode == "train" else ("t10k", self._TEST_MD5)
        self.image_path, self.label_path = (
            _dataset_file(given, f"{self.URL_PREFIX}{part}-{kind}-ubyte.gz", md5, self.NAME, download)
            for given, kind, md5 in zip((image_path, label_path), ("images-idx3", "labels-idx1"), sums)
        )
        images, labels = _idx(self.image_path, 3), _idx(self.label_path, 1)
        if len(images) != len(labels):
            raise InvalidArgument(f"{self.image_path} has {len(images)} images, but there are {len(labels)} labels")
        self.images = list(images.reshape(len(images), -1).astype(np.float32))
        self.labels = list(labels[:, None].astype(np.int64))

    def __getitem__(self, idx: int) -> tuple[Any, Any]:
        return self._finish(self.images[idx].reshape(28, 28)), self.labels[idx].copy()


class FashionMNIST(MNIST):
    """Pictures of clothes, in MNIST's form."""

    NAME, URL_PREFIX = "fashion-mnist", "https://dataset.bj.bcebos.com/fashion_mnist/"
    _TRAIN_MD5 = "8d4fb7e6c68d591d4c3dfef9ec88bf0d", "25c81989df183df01b3e8a0aad5dffbe"
    _TEST_MD5 = "bef4ecab320f06d8554ea6380940ec79", "bb300cfdad3c16e7a12a480ee83cd310"


class Cifar10(_Images):
    """32 by 32 colour images in 10 classes, and labels of shape []."""

    _CLASSES, _MD5, _BATCHES = 10, "c58f30108f718f92721af3b95e74349a", ("data_batch", "test_batch")

    def __init__(
        self,
        data_file: str | None = None,
        mode: str = "train",
        transform: Transform = None,
        download: bool = True,
        backend: str | None = None,
    ) -> None:
        super().__init__(mode, ("train", "test"), transform, backend)
        url = f"https://dataset.bj.bcebos.com/cifar/cifar-{self._CLASSES}-python.tar.gz"
        self.data_file = _dataset_file(data_file, url, self._MD5, "cifar", download)
        self.data: list[Any] = []
        for _, content in sorted(members(self.data_file, rf"(.*/)?{self._BATCHES[self.mode == 'test']}[^/]*").items()):
            if type(saved := read_pickle(io.BytesIO(content))) is not dict:
                raise InvalidArgument(f"{self.data_file}: a batch is no dict, and loading never runs code from a file")
            batch = {key.decode() if isinstance(key, bytes) else key: value for key, value in saved.items()}
            self.data += zip(batch["data"], batch["labels" if "labels" in batch else "fine_labels"])

    def __getitem__(self, idx: int) -> tuple[Any, Any]:
        pixels, label = self.data[idx]
        return self._finish(np.reshape(pixels, (3, 32, 32)).transpose(1, 2, 0)), np.array(label, np.int64)

    def __len__(self) -> int:
        return len(self.data)


class Cifar100(Cifar10):
    """The same in 100 classes."""

    _CLASSES, _MD5, _BATCHES = 100, "eb9058c3a382ffc7106e4002c42a8d85", ("train", "test")


class Flowers(_Images):
    """Oxford's 102 kinds of flower, numbered from 1. As in Paddle, the larger, official test set is for training."""

    def __init__(
        self,
        data_file: str | None = None,
        label_file: str | None = None,
        setid_file: str | None = None,
        mode: str = "train",
        transform: Transform = None,
        download: bool = True,
        backend: str | None = None,
    ) -> None:
        from scipy.io import loadmat

        super().__init__(mode, parts := {"train": "tstid", "test": "trnid", "valid": "valid"}, transform, backend)
        archive, labels, sets = (
            _dataset_file(given, f"http://paddlemodels.bj.bcebos.com/flowers/{name}", md5, "flowers", download)
            for given, name, md5 in (
                (data_file, "102flowers.tgz", "52808999861908f626f3c1f4e79d11fa"),
                (label_file, "imagelabels.mat", "e0620be6f572b9609742df49c70aed4d"),
                (setid_file, "setid.mat", "a5357ecc9cb78c4bef273ce3793fc85c"),
            )
        )
        self.labels, self.indexes = loadmat(labels)["labels"][0], loadmat(sets)[parts[self.mode]][0]
        self._files = members(archive, r"jpg/image_\d+\.jpg")

    def __getitem__(self, idx: int) -> tuple[Any, Any]:
        number = int(self.indexes[idx])
        image = Image.open(io.BytesIO(self._files[f"jpg/image_{number:05}.jpg"]))
        return self._finish(image), self.labels[[number - 1]].astype(np.int64)

    def __len__(self) -> int:
        return len(self.indexes)


class VOC2012(_Images):
    """Pascal VOC's images and class masks. As in Paddle, "train" is its trainval list and "test" its train list."""

    def __init__(
        self,
        data_file: str | None = None,
        mode: str = "train",
        transform: Transform = None,
        download: bool = True,
        backend: str | None = None,
    ) -> None:
        super().__init__(mode, parts := {"train": "trainval", "test": "train", "valid": "val"}, transform, backend)
        url, root = "https://dataset.bj.bcebos.com/voc/VOCtrainval_11-May-2012.tar", "VOCdevkit/VOC2012"
        self.data_file = _dataset_file(data_file, url, "6cd6e144f989b92b3379bac3b3de84fd", "voc2012", download)
        with tarfile.open(self.data_file) as tar:
            self._members = {member.name.removeprefix("./"): member for member in tar}
        names = self._read(f"{root}/ImageSets/Segmentation/{parts[self.mode]}.txt").decode("utf-8-sig").split()
        self.data = [f"{root}/JPEGImages/{name}.jpg" for name in names]
        self.labels = [f"{root}/SegmentationClass/{name}.png" for name in names]

    def _read(self, name: str) -> bytes:
        with tarfile.open(self.data_file) as tar:  # Each time, since forked workers would share one file's position.
            if name not in self._members or not (file := tar.extractfile(self._members[name])):
                raise InvalidArgument(f"{self.data_file} holds no file {name!r}")
            return file.read()

    def __getitem__(self, idx: int) -> tuple[Any, Any]:
        image, mask = (Image.open(io.BytesIO(self._read(names[idx]))) for names in (self.data, self.labels))
        return self._finish(image), np.array(mask, self.dtype) if self.backend == "cv2" else mask
