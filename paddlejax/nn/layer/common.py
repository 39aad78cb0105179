"""Linear layers, embeddings, dropout and changes of shape."""

from __future__ import annotations

from typing import Any

import numpy as np

from paddlejax._core.docstrings import document
from paddlejax._core.errors import InvalidArgument
from paddlejax._eager.dtypes import float_dtype, get_default_dtype
from paddlejax._eager.graph_mode import in_static_mode
from paddlejax._eager.tensor import Tensor
from paddlejax.nn import functional as F
from paddlejax.nn.initializer import Assign
from paddlejax.nn.layer._applies import Applies
from paddlejax.nn.layer.layers import Layer

__all__ = [
    "AlphaDropout", "Bilinear", "Dropout", "Dropout2D", "Dropout3D", "Embedding", "FeatureAlphaDropout", "Flatten",
    "Fold", "Identity", "Linear", "Unflatten", "Unfold", "Upsample", "UpsamplingBilinear2D", "UpsamplingNearest2D",
]  # fmt: skip


class Identity(Layer):
    """Returns its input. It takes any arguments, so that it can stand in for another layer.

    >>> nn.Identity()(paddle.ones([2])).tolist()
    [1.0, 1.0]
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__()

    def forward(self, input: Any) -> Any:
        return input


class Linear(Layer):
    """`x @ weight + bias`, where `weight` is [in, out]: [..., in] gives [..., out].

    The weight starts Xavier uniform and the bias at zero, unless a `ParamAttr` says otherwise. `bias_attr=False` leaves
    the bias out.

    >>> nn.Linear(3, 4)(paddle.ones([5, 3])).shape
    paddle.Size([5, 4])
    """

    def __init__(
        self,
        in_features: int,
        out_features: int,
        weight_attr: Any = None,
        bias_attr: Any = None,
        name: str | None = None,
    ) -> None:
        super().__init__(dtype=get_default_dtype())
        self._weight_attr, self._bias_attr, self.name = weight_attr, bias_attr, name
        self.weight = self.create_parameter([in_features, out_features], weight_attr)
        self.bias = self.create_parameter([out_features], bias_attr, is_bias=True)

    def forward(self, input: Tensor) -> Tensor:
        return F.linear(input, self.weight, self.bias)

    def extra_repr(self) -> str:
        inputs, outputs = self.weight.shape
        return self._describe(in_features=inputs, out_features=outputs, dtype=self._dtype, name=self.name)


class Bilinear(Layer):
    """`x1 @ weight[k] @ x2 + bias[0, k]` for each output k: [batch, in1] and [batch, in2] give [batch, out]."""

    def __init__(
        self,
        in1_features: int,
        in2_features: int,
        out_features: int,
        weight_attr: Any = None,
        bias_attr: Any = None,
        name: str | None = None,
    ) -> None:
        super().__init__(dtype=get_default_dtype())
        self._name = name
        self.weight = self.create_parameter([out_features, in1_features, in2_features], weight_attr)
        self.bias = self.create_parameter([1, out_features], bias_attr, is_bias=True)

    def forward(self, x1: Tensor, x2: Tensor) -> Tensor:
        return F.bilinear(x1, x2, self.weight, self.bias)

    def extra_repr(self) -> str:
        out, one, two = self.weight.shape
        return self._describe(in1_features=one, in2_features=two, out_features=out, dtype=self._dtype, name=self._name)


class Embedding(Layer):
    """A table with a learnt vector for each id: ids of any shape [...] give [..., embedding_dim].

    The id `padding_idx` gives zeros, and its row gets no gradient. With `max_norm`, the rows that are looked up are
    first shrunk to that norm, in place.

    >>> nn.Embedding(100, 8)(paddle.to_tensor([[1, 5, 7]])).shape
    paddle.Size([1, 3, 8])
    """

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        *,
        scale_grad_by_freq: bool = False,
        sparse: bool = False,
        _weight: Tensor | None = None,
        _freeze: bool = False,
        device: Any = None,
        dtype: Any = None,
        weight_attr: Any = None,
        name: str | None = None,
    ) -> None:
        super().__init__(dtype=float_dtype(dtype).name)
        shape = [num_embeddings, embedding_dim]
        if min(shape) < 1 or (_weight is not None and _weight.shape != shape):
            raise InvalidArgument(f"the table's sizes must be positive and those of any _weight, got {shape}")
        if padding_idx is not None and not -num_embeddings <= padding_idx < num_embeddings:
            raise InvalidArgument(f"padding_idx must be in [-{num_embeddings}, {num_embeddings}), got {padding_idx}")
        self._num_embeddings, self._embedding_dim, self._padding_idx = num_embeddings, embedding_dim, padding_idx
        self._max_norm, self._norm_type, self._scale_grad_by_freq = max_norm, norm_type, scale_grad_by_freq
        self._sparse, self._weight_attr, self._name = sparse, weight_attr, name
        given = None if _weight is None else Assign(_weight)
        self.weight = self.create_parameter(shape, weight_attr, dtype, False, given, device)
        self.weight.stop_gradient |= _freeze
        if padding_idx is not None and _weight is None and not in_static_mode():  # A Program leaves it as drawn.
            table = np.array(self.weight._value().numpy())
            table[padding_idx] = 0
            Assign(table)(self.weight)

    def forward(self, x: Tensor) -> Tensor:
        return F.embedding(
            x, self.weight, self._padding_idx, self._max_norm, self._norm_type, self._sparse, self._scale_grad_by_freq
        )

    def extra_repr(self) -> str:
        padding: dict[str, Any] = {} if self._padding_idx is None else {"padding_idx": self._padding_idx}
        return self._describe(
            self._num_embeddings,
            self._embedding_dim,
            **padding,
            sparse=self._sparse,
            scale_grad_by_freq=self._scale_grad_by_freq,
            name=self._name,
        )


class Flatten(Layer):
    """Joins the axes from `start_axis` to `stop_axis`, by default all but the batch.

    >>> nn.Flatten()(paddle.ones([2, 3, 4])).shape
    paddle.Size([2, 12])
    """

    def __init__(self, start_axis: int = 1, stop_axis: int = -1) -> None:
        super().__init__()
        self.start_axis, self.stop_axis = start_axis, stop_axis

    def forward(self, input: Tensor) -> Tensor:
        return input.flatten(self.start_axis, self.stop_axis)


def _unflatten(x: Tensor, axis: int, shape: Any) -> Tensor:
    return x.unflatten(axis, shape)


class Unflatten(Applies, function=_unflatten):
    """Splits `axis` into axes of the given `shape`."""


_RESIZE = "size scale_factor mode align_corners align_mode data_format recompute_scale_factor"
_IMAGES = "size scale_factor data_format"
_NEAREST = {"data_format": "NCHW"}
_BILINEAR = {"data_format": "NCHW", "mode": "bilinear", "align_corners": True}


class _Resize(Layer):
    _shown = "data_format name"

    def extra_repr(self) -> str:
        target = "size" if self.scale_factor is None else "scale_factor"
        return self._describe(**{key: getattr(self, key) for key in [target, *self._shown.split()]})


class _Patches(Layer):
    def extra_repr(self) -> str:
        shown = {key: getattr(self, f"{key}s") for key in ("kernel_size", "dilation", "padding", "stride")}
        return self._describe(**shown, name=self.name)


class Upsample(_Resize, Applies, function=F.interpolate, takes=_RESIZE):
    _shown = "mode align_corners align_mode data_format name"


# fmt: off
class UpsamplingNearest2D(_Resize, Applies, function=F.interpolate, takes=_IMAGES, given=_NEAREST): ...
class UpsamplingBilinear2D(_Resize, Applies, function=F.interpolate, takes=_IMAGES, given=_BILINEAR): ...
class Dropout(Applies, function=F.dropout, takes="p inplace axis mode", shows="p axis mode inplace"): ...
class Dropout2D(Applies, function=F.dropout2d): ...
class Dropout3D(Applies, function=F.dropout3d): ...
class AlphaDropout(Applies, function=F.alpha_dropout): ...
class FeatureAlphaDropout(Applies, function=F.feature_alpha_dropout): ...
class Unfold(_Patches, Applies, function=F.unfold, takes="kernel_sizes dilations paddings strides"): ...
class Fold(_Patches, Applies, function=F.fold, takes="output_sizes kernel_sizes dilations paddings strides"): ...
# fmt: on

document(
    globals(),
    """
    Upsample:
    >>> nn.Upsample(scale_factor=2)(paddle.to_tensor([[[[1.0, 2.0]]]])).tolist()
    [[[[1.0, 1.0, 2.0, 2.0], [1.0, 1.0, 2.0, 2.0]]]]

    Dropout: After `eval()` it drops nothing.
    >>> sorted(set(nn.Dropout(0.5)(paddle.ones([100])).tolist()))
    [0.0, 2.0]
    """,
)
