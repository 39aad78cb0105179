"""Labelled clips, read from Paddle's cache folder and downloaded into it if they are not there."""

from __future__ import annotations

import csv
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar

from paddlejax._core.errors import PreconditionNotMet
from paddlejax._eager.tensor import Tensor
from paddlejax.audio import features
from paddlejax.audio.backends import load
from paddlejax.io import Dataset
from paddlejax.utils import download

__all__ = ["ESC50", "TESS"]

_FEATURES = {"raw": None, **{name.lower(): getattr(features, name) for name in features.__all__}}


class _Clips(Dataset):
    """An item is a clip's waveform, or its features with the options `kwargs`, and its class."""

    archive: ClassVar[Mapping[str, str]]
    _FOLDER: ClassVar[str]

    def __init__(self, mode: str, split: int, feat_type: str, archive: Any, options: dict[str, Any]) -> None:
        if feat_type not in _FEATURES:
            raise PreconditionNotMet(f"feat_type must be one of {list(_FEATURES)}, got {feat_type!r}")
        if not (folder := Path(download.DATA_HOME, self._FOLDER)).is_dir():
            source = archive or self.archive
            download.get_path_from_url(source["url"], download.DATA_HOME, source["md5"], decompress=True)
        chosen = [(file, label) for file, fold, label in self._listed(folder) if (fold != split) == (mode == "train")]
        self.files, self.labels = [str(file) for file, _ in chosen], [label for _, label in chosen]
        self.feat_type, self.feat_config, self.sample_rate = feat_type, options, 0

    def _listed(self, folder: Path) -> list[tuple[Path, int, int]]:
        """Each file, with its fold and its class."""
        raise NotImplementedError

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, index: int) -> tuple[Tensor, int]:
        waveform, self.sample_rate = load(self.files[index])
        if layer := _FEATURES[self.feat_type]:
            rate = {} if layer is features.Spectrogram else {"sr": self.sample_rate}
            waveform = layer(**rate, **self.feat_config)(waveform)
        return waveform.squeeze(0), self.labels[index]


class ESC50(_Clips):
    """Karol Piczak's environmental sounds, in 50 classes and 5 folds. Any `mode` but `train` gives the fold `split`."""

    _FOLDER = "ESC-50-master"
    archive: ClassVar[Mapping[str, str]] = {
        "url": "https://paddleaudio.bj.bcebos.com/datasets/ESC-50-master.zip",
        "md5": "7771e4b9d86d0945acce719c7a59305a",
    }

    def __init__(
        self, mode: str = "train", split: int = 1, feat_type: str = "raw", archive: Any = None, **kwargs: Any
    ) -> None:
        if split not in range(1, 6):
            raise AssertionError(f"split must be from 1 to 5, got {split}")
        super().__init__(mode, split, feat_type, archive, kwargs)

    def _listed(self, folder: Path) -> list[tuple[Path, int, int]]:
        with open(folder / "meta" / "esc50.csv", encoding="utf-8-sig", newline="") as file:
            return [(folder / "audio" / x["filename"], int(x["fold"]), int(x["target"])) for x in csv.DictReader(file)]


class TESS(_Clips):
    """The Toronto emotional speech set, in 7 classes. Files are dealt into `n_folds` in the order of their names."""

    _FOLDER = "TESS_Toronto_emotional_speech_set"
    label_list: ClassVar[list[str]] = ["angry", "disgust", "fear", "happy", "neutral", "ps", "sad"]
    archive: ClassVar[Mapping[str, str]] = {
        "url": "https://bj.bcebos.com/paddleaudio/datasets/TESS_Toronto_emotional_speech_set.zip",
        "md5": "1465311b24d1de704c4c63e4ccc470c7",
    }

    def __init__(
        self,
        mode: str = "train",
        n_folds: int = 5,
        split: int = 1,
        feat_type: str = "raw",
        archive: Any = None,
        **kwargs: Any,
    ) -> None:
        if split not in range(1, n_folds + 1):
            raise AssertionError(f"split must be from 1 to n_folds {n_folds}, got {split}")
        self._folds = n_folds
        super().__init__(mode, split, feat_type, archive, kwargs)

    def _listed(self, folder: Path) -> list[tuple[Path, int, int]]:
        files = enumerate(sorted(folder.rglob("[!.]*.wav")))
        return [(file, n % self._folds + 1, self.label_list.index(file.stem.rpartition("_")[2])) for n, file in files]
