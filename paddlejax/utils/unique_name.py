"""Names that count up by prefix, as in `linear_0`."""

from paddlejax._core.unique_name import UniqueNameGenerator as UniqueNameGenerator
from paddlejax._core.unique_name import generate, guard, switch

__all__ = ["generate", "guard", "switch"]
