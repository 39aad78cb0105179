"""Data sets of the image files under a folder."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from typing import Any

from PIL import Image

from paddlejax._core.errors import NotFound
from paddlejax.io._datasets import Dataset
from paddlejax.vision.image import _opencv, get_image_backend

IMG_EXTENSIONS = (".jpg", ".jpeg", ".png", ".ppm", ".bmp", ".pgm", ".tif", ".tiff", ".webp")


def default_loader(path: str) -> Any:
    """An RGB image, of the kind that the image backend gives."""
    if get_image_backend() != "cv2":
        with Image.open(path) as image:
            return image.convert("RGB")
    if (pixels := _opencv().imread(path)) is None:
        raise OSError(f"OpenCV cannot read the image {path}")
    return pixels[..., ::-1].copy()


class _Folder(Dataset[Any]):
    def __init__(
        self,
        root: str,
        loader: Callable[[str], Any] | None = None,
        extensions: Sequence[str] | None = None,
        transform: Callable[[Any], Any] | None = None,
        is_valid_file: Callable[[str], bool] | None = None,
    ) -> None:
        self.root, self.loader, self.transform = root, loader or default_loader, transform
        self.extensions = IMG_EXTENSIONS if extensions is None else extensions
        endings = [self.extensions] if isinstance(self.extensions, str) else self.extensions

        def files(folder: str) -> list[str]:
            walk = sorted(os.walk(folder, followlinks=True))
            paths = [os.path.join(parent, name) for parent, _, names in walk for name in sorted(names)]
            paths = [path for path in paths if path.lower().endswith(tuple(map(str.lower, endings)))]
            return list(filter(is_valid_file, paths))

        self.samples = self._find(os.path.expanduser(root), files)
        if not self.samples:
            raise NotFound(f"{type(self).__name__} found no file ending in {', '.join(endings)} under {root}")

    def _find(self, root: str, files: Callable[[str], list[str]]) -> list[Any]:
        return files(root)

    def _image(self, path: str) -> Any:
        return self.loader(path) if self.transform is None else self.transform(self.loader(path))

    def __len__(self) -> int:
        return len(self.samples)


class ImageFolder(_Folder):
    """`[image]` for each file that has one of the extensions and passes any `is_valid_file`."""

    def __getitem__(self, index: int) -> list[Any]:
        return [self._image(self.samples[index])]


class DatasetFolder(_Folder):
    """`(image, class)` for each such file, where each folder in `root` is a class."""

    def _find(self, root: str, files: Callable[[str], list[str]]) -> list[Any]:
        self.classes = sorted(entry.name for entry in os.scandir(root) if entry.is_dir())
        self.class_to_idx = {name: number for number, name in enumerate(self.classes)}
        samples = [(path, n) for name, n in self.class_to_idx.items() for path in files(os.path.join(root, name))]
        self.targets = [number for _, number in samples]
        return samples

    def __getitem__(self, index: int) -> tuple[Any, int]:
        path, target = self.samples[index]
        return self._image(path), target
