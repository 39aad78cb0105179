"""The local file system, under the interface that Paddle's checkpoint code uses."""

from __future__ import annotations

import os
import shutil
from pathlib import Path

__all__ = ["LocalFS"]


class LocalFS:
    """Files and folders of this machine."""

    def need_upload_download(self) -> bool:
        """False: the files are here."""
        return False

    def is_exist(self, fs_path: str) -> bool:
        """Whether there is anything at the path."""
        return os.path.exists(fs_path)

    def is_file(self, fs_path: str) -> bool:
        """Whether it is a file."""
        return os.path.isfile(fs_path)

    def is_dir(self, fs_path: str) -> bool:
        """Whether it is a folder."""
        return os.path.isdir(fs_path)

    def ls_dir(self, fs_path: str) -> tuple[list[str], list[str]]:
        """The names of the folders in a folder, and those of its files."""
        return next(os.walk(fs_path), ("", [], []))[1:]

    def list_dirs(self, fs_path: str) -> list[str]:
        """The names of the folders in a folder."""
        return self.ls_dir(fs_path)[0]

    def mkdirs(self, fs_path: str) -> None:
        """Make a folder, and any above it."""
        os.makedirs(fs_path, exist_ok=True)

    def touch(self, fs_path: str, exist_ok: bool = True) -> None:
        """Make an empty file."""
        Path(fs_path).touch(exist_ok=exist_ok)

    def delete(self, fs_path: str) -> None:
        """Remove a file or a whole folder, if it is there."""
        shutil.rmtree(fs_path) if self.is_dir(fs_path) else Path(fs_path).unlink(missing_ok=True)

    def rename(self, fs_src_path: str, fs_dst_path: str) -> None:
        """Move a file or a folder."""
        os.rename(fs_src_path, fs_dst_path)

    def mv(self, src_path: str, dst_path: str, overwrite: bool = False, test_exists: bool = False) -> None:
        """`rename`, which replaces something only with `overwrite`. The source is always tested for."""
        os.stat(src_path)
        if self.is_exist(dst_path) and not overwrite:
            raise FileExistsError(dst_path)
        if self.is_dir(src_path) or self.is_dir(dst_path):
            self.delete(dst_path)
        os.replace(src_path, dst_path)
