"""The Paddle release that paddlejax follows."""

from paddlejax._release import PADDLE_RELEASE, RELEASE

__all__ = ["cuda", "cudnn", "full_version", "major", "minor", "patch", "rc", "show"]

full_version = PADDLE_RELEASE
major, minor, patch = PADDLE_RELEASE.split(".")
rc = "0"


def cuda() -> str:
    """The CUDA release that was built in: "False", as in Paddle's CPU build, since JAX brings its own."""
    return "False"


def cudnn() -> str:
    """The cuDNN release that was built in: "False", as for `cuda`."""
    return "False"


def show() -> None:
    """Print the release that is followed, and paddlejax's own."""
    print(f"full_version: {full_version}\nmajor: {major}\nminor: {minor}\npatch: {patch}\nrc: {rc}")
    print(f"paddlejax: {RELEASE}")
