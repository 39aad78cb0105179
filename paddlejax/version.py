"""The Paddle release that paddlejax follows."""

from paddlejax._release import PADDLE_RELEASE, RELEASE

__all__ = [
    "cinn", "commit", "cuda", "cuda_archs", "cudnn", "full_version", "major", "minor", "nccl", "patch", "rc", "show",
    "tensorrt", "xpu", "xpu_xccl", "xpu_xhpc", "xpu_xre",
]  # fmt: skip

full_version = PADDLE_RELEASE
major, minor, patch = PADDLE_RELEASE.split(".")
rc = "0"
commit = f"paddlejax-{RELEASE}"  # Libraries only log it.
cuda_version = cudnn_version = "False"


def cuda() -> str:
    """The release of that library that was built in: "False", as in Paddle's CPU build, since JAX brings its own."""
    return "False"


cinn = cudnn = xpu = xpu_xccl = xpu_xhpc = xpu_xre = cuda


def nccl() -> str:
    """The NCCL release that was built in: "0", for none."""
    return "0"


def tensorrt() -> None:
    """The TensorRT release that was built in: None."""


def cuda_archs() -> list[int]:
    """The GPU generations that kernels were built for: none, since XLA compiles for the one that it finds."""
    return []


def show() -> None:
    """Print the release that is followed, and paddlejax's own."""
    print(f"full_version: {full_version}\nmajor: {major}\nminor: {minor}\npatch: {patch}\nrc: {rc}")
    print(f"paddlejax: {RELEASE}")
