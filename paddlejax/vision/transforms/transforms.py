"""Transforms as objects. The random ones draw from `random` and NumPy as Paddle's do, so seeds give its results."""

from __future__ import annotations

import dataclasses
import math
import random
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, dataclass_transform

import numpy as np

from paddlejax import tensor as T
from paddlejax._core.errors import InvalidArgument, InvalidType, Unimplemented
from paddlejax._eager.modes import modes
from paddlejax.vision.transforms import functional as F

__all__ = [
    "BaseTransform", "BrightnessTransform", "CenterCrop", "ColorJitter", "Compose", "ContrastTransform", "Grayscale",
    "HueTransform", "Normalize", "Pad", "RandomAffine", "RandomCrop", "RandomErasing", "RandomHorizontalFlip",
    "RandomPerspective", "RandomResizedCrop", "RandomRotation", "RandomVerticalFlip", "Resize", "SaturationTransform",
    "ToTensor", "Transpose",
]  # fmt: skip

Keys = Sequence[str] | None
_ATTEMPTS = 10


@dataclass_transform(eq_default=False)
def _settings(cls: Any) -> Any:
    """The annotated names are the constructor's parameters, and attributes."""
    return dataclasses.dataclass(cls, eq=False)


def _get_image_size(img: Any) -> tuple[int, int]:
    return F._kind(img).size(img)


def _check_range(name: str, *values: float, high: float = 1) -> None:
    if (chain := [0, *values, high]) != sorted(chain):
        raise AssertionError(f"{name} must be from 0 to {high}, lowest first, got {', '.join(map(str, values))}")


def _span(value: Any, name: str, middle: float = 0, low: float = -math.inf, lengths: Any = (2,)) -> Any:
    """A range as it was given, or else that far on each side of the middle."""
    if np.ndim(value) == 0:
        if value < 0:
            raise InvalidArgument(f"{name} cannot be negative when it is one number, got {value}")
        return [max(middle - value, low), middle + value]
    if len(value) not in lengths:
        raise InvalidArgument(f"{name} must be one number or a list of {' or '.join(map(str, lengths))}, got {value}")
    return value


def _check_input(
    value: float | Sequence[float],
    name: str,
    center: float = 1,
    bound: Sequence[float] = (0, math.inf),
    clip_first_on_zero: bool = True,
) -> Sequence[float] | None:
    """The range of a colour's adjustment, or None if it changes nothing."""
    first, last = span = _span(value, name, center, 0 if clip_first_on_zero else -math.inf)
    if not bound[0] <= first <= last <= bound[1]:
        raise InvalidArgument(f"{name} takes a range within {list(bound)}, got {value}")
    return None if first == last == center else span


def _square(size: Any) -> Any:
    return (int(size), int(size)) if np.ndim(size) == 0 else size


@_settings
class Compose:
    """Applies the transforms in order.

    >>> transforms = paddle.vision.transforms
    >>> transforms.Compose([transforms.CenterCrop(4), transforms.ToTensor()])(np.zeros((6, 8, 3), "uint8")).shape
    paddle.Size([3, 4, 4])
    """

    transforms: Sequence[Callable[[Any], Any]]

    def __call__(self, data: Any) -> Any:
        for transform in self.transforms:
            data = transform(data)
        return data


class BaseTransform:
    """Gives each input to the method `_apply_KEY` of its key, after setting `params` from `_get_params`.

    The keys are image (the default), boxes, mask, coords, or a subclass's own. Further inputs pass unchanged.
    """

    keys: Any
    __class_getitem__: ClassVar[Any] = classmethod(lambda cls, _: cls)

    def __init__(self, keys: Keys = None) -> None:
        if not isinstance(keys, Sequence | None):
            raise InvalidArgument(f"keys must be a list of names, got {keys!r}")
        self.keys, self.params = ("image",) if keys is None else keys, None
        if unknown := [key for key in self.keys if self._get_apply(key) is None]:
            raise Unimplemented(f"{type(self).__name__} has no method _apply_{unknown[0]}")

    def __post_init__(self) -> None:
        BaseTransform.__init__(self, self.keys)
        self._prepare()

    def __call__(self, inputs: Any) -> Any:
        inputs = inputs if isinstance(inputs, tuple) else (inputs,)
        self.params = self._get_params(inputs)
        results = *(self._get_apply(key)(each) for key, each in zip(self.keys, inputs)), *inputs[len(self.keys) :]
        return results[0] if len(results) == 1 else results

    def _prepare(self) -> None:
        """Check the settings, and put them in their usual form."""

    def _get_params(self, inputs: Any) -> Any:
        return None

    def _get_apply(self, key: str) -> Any:
        return getattr(self, f"_apply_{key}", None)

    def _apply_image(self, img: Any) -> Any:
        raise Unimplemented(f"{type(self).__name__} lacks the _apply_ method for one of its keys, {self.keys}")

    _apply_boxes = _apply_mask = _apply_coords = _apply_image


class _Random(BaseTransform):
    def __call__(self, inputs: Any) -> Any:
        if F._is_tensor_image(inputs[0] if isinstance(inputs, tuple) else inputs) and modes.builder is not None:
            raise Unimplemented(f"{type(self).__name__} would draw only once in a static graph; use it in the data set")
        return super().__call__(inputs)


@_settings
class ToTensor(BaseTransform):
    """See `to_tensor`."""

    data_format: str = "CHW"
    keys: Keys = None

    def _apply_image(self, img: Any) -> Any:
        return F.to_tensor(img, self.data_format)


@_settings
class Transpose(BaseTransform):
    """Reorders the axes. A PIL image becomes an array."""

    order: Sequence[int] = (2, 0, 1)
    keys: Keys = None

    def _apply_image(self, img: Any) -> Any:
        return (img if F._is_tensor_image(img) else np.atleast_3d(img)).transpose(self.order)


@_settings
class Normalize(BaseTransform):
    """`(image - mean) / std` for each channel, which `data_format` places. One number stands for three channels.

    >>> paddle.vision.transforms.Normalize(mean=1.0, std=2.0)(paddle.full([3, 1, 1], 5.0)).flatten().tolist()
    [2.0, 2.0, 2.0]
    """

    mean: Any = 0.0
    std: Any = 1.0
    data_format: str = "CHW"
    to_rgb: bool = False
    keys: Keys = None

    def _prepare(self) -> None:
        self.mean, self.std = ([each] * 3 if np.isscalar(each) else each for each in (self.mean, self.std))

    def _apply_image(self, img: Any) -> Any:
        return F.normalize(img, self.mean, self.std, self.data_format, self.to_rgb)


@_settings
class Grayscale(BaseTransform):
    """See `to_grayscale`."""

    num_output_channels: int = 1
    keys: Keys = None

    def _apply_image(self, img: Any) -> Any:
        return F.to_grayscale(img, self.num_output_channels)


@_settings
class Resize(BaseTransform):
    """`resize` to a `size` of (height, width). One number is the shorter side, and keeps the proportions.

    >>> paddle.vision.transforms.Resize(3)(paddle.ones([3, 6, 8])).shape
    paddle.Size([3, 3, 4])
    """

    size: Any
    interpolation: str = "bilinear"
    keys: Keys = None

    def _apply_image(self, img: Any) -> Any:
        return F.resize(img, self.size, self.interpolation)


@_settings
class Pad(BaseTransform):
    """See `pad`."""

    padding: Any
    fill: Any = 0
    padding_mode: str = "constant"
    keys: Keys = None

    def _prepare(self) -> None:
        F._sides(self.padding, self.padding_mode)

    def _apply_image(self, img: Any) -> Any:
        return F.pad(img, self.padding, self.fill, self.padding_mode)


@_settings
class CenterCrop(BaseTransform):
    """See `center_crop`."""

    size: Any
    keys: Keys = None

    def _prepare(self) -> None:
        self.size = _square(self.size)

    def _apply_image(self, img: Any) -> Any:
        return F.center_crop(img, self.size)


@_settings
class RandomCrop(_Random):
    """Crops at a random place, after any padding."""

    size: Any
    padding: Any = None
    pad_if_needed: bool = False
    fill: Any = 0
    padding_mode: str = "constant"
    keys: Keys = None

    def _prepare(self) -> None:
        self.size = _square(self.size)

    def _apply_image(self, img: Any) -> Any:
        if self.padding is not None:
            img = F.pad(img, self.padding, self.fill, self.padding_mode)
        if self.pad_if_needed and (lack := np.subtract(self.size[::-1], _get_image_size(img)).clip(0)).any():
            img = F.pad(img, lack, self.fill, self.padding_mode)
        return F.crop(img, *self._get_param(img, self.size))

    def _get_param(self, img: object, output_size: Sequence[int]) -> tuple[int, ...]:
        """A window's top, left, height and width."""
        spare_x, spare_y = np.subtract(_get_image_size(img), output_size[::-1]).tolist()
        if min(spare_x, spare_y) < 0:
            raise InvalidArgument(f"cannot crop {output_size} from {_get_image_size(img)[::-1]}; use pad_if_needed")
        top, left = (random.randint(0, spare_y), random.randint(0, spare_x)) if spare_x or spare_y else (0, 0)
        return top, left, *output_size


def _random_sides(area: int, scale: Sequence[float], ratio: Sequence[float]) -> tuple[int, int]:
    """The sides of a rectangle with a share of this area. The first over the second is within `ratio`."""
    share, aspect = np.random.uniform(scale[0], scale[1]) * area, math.exp(np.random.uniform(*np.log(ratio)))
    return round(math.sqrt(share * aspect)), round(math.sqrt(share / aspect))


@_settings
class RandomResizedCrop(_Random):
    """Crops a random share of the area, with a random ratio of width to height, and resizes it."""

    size: Any
    scale: Sequence[float] = (0.08, 1.0)
    ratio: Sequence[float] = (3 / 4, 4 / 3)
    interpolation: str = "bilinear"
    keys: Keys = None

    def _prepare(self) -> None:
        self.size = _square(self.size)
        _check_range("scale", *self.scale, high=math.inf)
        _check_range("ratio", *self.ratio, high=math.inf)

    def _apply_image(self, img: Any) -> Any:
        width, height = _get_image_size(img)
        for _ in range(_ATTEMPTS):
            columns, rows = _random_sides(width * height, self.scale, self.ratio)
            if 0 < columns <= width and 0 < rows <= height:
                top, left = random.randint(0, height - rows), random.randint(0, width - columns)
                break
        else:
            rows, columns = min(height, round(width / self.ratio[0])), min(width, round(height * self.ratio[1]))
            top, left = (height - rows) // 2, (width - columns) // 2
        return F.resize(F.crop(img, top, left, rows, columns), self.size, self.interpolation)


@_settings
class _Flip(_Random):
    prob: float = 0.5
    keys: Keys = None

    def _prepare(self) -> None:
        _check_range("prob", self.prob)


class RandomHorizontalFlip(_Flip):
    """Swaps left and right, with this probability."""

    def _apply_image(self, img: Any) -> Any:
        return F.hflip(img) if random.random() < self.prob else img


class RandomVerticalFlip(_Flip):
    """Swaps top and bottom, with this probability."""

    def _apply_image(self, img: Any) -> Any:
        return F.vflip(img) if random.random() < self.prob else img


@_settings
class _Adjustment(_Random):
    value: Any
    keys: Keys = None
    _adjust: ClassVar[Any]
    _LEVELS: ClassVar[tuple[float, float, float]] = (0, 1, math.inf)  # The lowest, the neutral and the highest.

    def _prepare(self) -> None:
        low, neutral, high = self._LEVELS
        self.value = _check_input(self.value, type(self).__name__, neutral, (low, high), not low)

    def _apply_image(self, img: Any) -> Any:
        return img if self.value is None else type(self)._adjust(img, random.uniform(*self.value))


class BrightnessTransform(_Adjustment):
    """`adjust_brightness` by a random factor within `value` of 1."""

    _adjust = F.adjust_brightness


class ContrastTransform(_Adjustment):
    """`adjust_contrast` by a random factor within `value` of 1."""

    _adjust = F.adjust_contrast


class SaturationTransform(_Adjustment):
    """`adjust_saturation` by a random factor within `value` of 1."""

    _adjust = F.adjust_saturation


class HueTransform(_Adjustment):
    """`adjust_hue` by a random amount within `value` of 0."""

    _adjust, _LEVELS = F.adjust_hue, (-0.5, 0, 0.5)


@_settings
class ColorJitter(_Random):
    """Random changes of brightness, contrast, saturation and hue, in a random order."""

    brightness: Any = 0
    contrast: Any = 0
    saturation: Any = 0
    hue: Any = 0
    keys: Keys = None

    def _apply_image(self, img: Any) -> Any:
        kinds = BrightnessTransform, ContrastTransform, SaturationTransform, HueTransform
        values = self.brightness, self.contrast, self.saturation, self.hue
        steps = [kind(value) for kind, value in zip(kinds, values) if value is not None]
        random.shuffle(steps)
        return Compose(steps)(img)


@_settings
class RandomRotation(_Random):
    """`rotate` by a random angle."""

    degrees: Any
    interpolation: str = "nearest"
    expand: bool = False
    center: Any = None
    fill: Any = 0
    keys: Keys = None

    def _prepare(self) -> None:
        self.degrees = _span(self.degrees, "degrees")

    def _apply_image(self, img: Any) -> Any:
        return F.rotate(img, random.uniform(*self.degrees), self.interpolation, self.expand, self.center, self.fill)


@_settings
class RandomAffine(_Random):
    """`affine` with settings drawn from these ranges. `translate` is a share of the width and of the height."""

    degrees: Any
    translate: Any = None
    scale: Any = None
    shear: Any = None
    interpolation: str = "nearest"
    fill: Any = 0
    center: Any = None
    keys: Keys = None

    def _prepare(self) -> None:
        self.degrees = _span(self.degrees, "degrees")
        self.shear = None if self.shear is None else _span(self.shear, "shear", lengths=(2, 4))
        if self.translate is not None and not all(0 <= share <= 1 for share in F._pair(self.translate, "translate")):
            raise InvalidArgument(f"translate must be two shares from 0 to 1, got {self.translate}")
        if self.scale is not None and min(F._pair(self.scale, "scale")) <= 0:
            raise InvalidArgument(f"scale must be positive, got {self.scale}")

    def _apply_image(self, img: Any) -> Any:
        angle, move, shear = random.uniform(*self.degrees), [0, 0], [0.0, 0.0]
        if self.translate is not None:
            move = [int(random.uniform(-far, far)) for far in np.multiply(self.translate, _get_image_size(img))]
        scale = 1.0 if self.scale is None else random.uniform(*self.scale)
        for axis, span in enumerate(np.reshape(() if self.shear is None else self.shear, (-1, 2))):
            shear[axis] = random.uniform(*span)
        return F.affine(img, angle, move, scale, shear, self.interpolation, self.fill, self.center)


@_settings
class RandomPerspective(_Random):
    """With this probability, moves each corner inwards by up to `distortion_scale` of half the image."""

    prob: float = 0.5
    distortion_scale: float = 0.5
    interpolation: str = "nearest"
    fill: Any = 0
    keys: Keys = None

    def _prepare(self) -> None:
        _check_range("prob", self.prob)
        _check_range("distortion_scale", self.distortion_scale)

    def get_params(self, width: int, height: int, distortion_scale: float) -> tuple[Any, Any]:
        """The four corners, clockwise from the top left, and where they go."""

        def moved(far: int, size: int) -> int:
            reach = int(distortion_scale * (size // 2)) + 1
            return int(random.uniform(size - reach, size) if far else random.uniform(0, reach))

        corners = (0, 0), (1, 0), (1, 1), (0, 1)
        ends = [[moved(x, width), moved(y, height)] for x, y in corners]
        return [[x * (width - 1), y * (height - 1)] for x, y in corners], ends

    def _apply_image(self, img: Any) -> Any:
        if random.random() >= self.prob:
            return img
        starts, ends = self.get_params(*_get_image_size(img), self.distortion_scale)
        return F.perspective(img, starts, ends, self.interpolation, self.fill)


@_settings
class RandomErasing(_Random):
    """With this probability, fills a random rectangle with `value`: a number, one for each channel, or "random"."""

    prob: float = 0.5
    scale: Sequence[float] = (0.02, 0.33)
    ratio: Sequence[float] = (0.3, 3.3)
    value: Any = 0
    inplace: bool = False
    keys: Keys = None

    def _prepare(self) -> None:
        _check_range("prob", self.prob)
        _check_range("scale", *self.scale)
        _check_range("ratio", *self.ratio, high=math.inf)
        if self.value != "random" if isinstance(self.value, str) else np.size(self.value) not in (1, 3):
            raise InvalidArgument(f"value must be 1 or 3 numbers, or 'random', got {self.value!r}")
        if self.value is None:
            raise InvalidType("value must be 1 or 3 numbers, or 'random', got None")

    def _patch(self, img: Any, rows: int, columns: int) -> Any:
        if not F._is_tensor_image(img):
            noisy = isinstance(self.value, str)
            return np.random.normal(size=(rows, columns, *np.shape(img)[2:])) * 255 if noisy else np.array(self.value)
        if isinstance(self.value, str):
            return T.randn([img.shape[-3], rows, columns]).astype(img.dtype)
        return T.to_tensor(self.value, img.dtype).reshape([-1, 1, 1])

    def _apply_image(self, img: Any) -> Any:
        width, height = _get_image_size(img)
        for _ in range(_ATTEMPTS if random.random() < self.prob else 0):
            rows, columns = _random_sides(width * height, self.scale, self.ratio)
            if rows < height and columns < width:
                patch = self._patch(img, rows, columns)
                top, left = np.random.randint(height - rows + 1), np.random.randint(width - columns + 1)
                return F.erase(img, top, left, rows, columns, patch, self.inplace)
        return img
