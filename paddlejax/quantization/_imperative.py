"""The older interface, on which paddleslim's `QAT` and `PTQ` are built. It rounds with `nn.quant.quant_layers`."""

from __future__ import annotations

import copy
import os
from collections import OrderedDict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from paddlejax import jit, nn
from paddlejax._core.errors import Unimplemented
from paddlejax._eager.graph_mode import building
from paddlejax._eager.tensor import Tensor
from paddlejax._formats import loading, saving
from paddlejax.nn import Layer, quant
from paddlejax.nn.quant import quant_layers as Q
from paddlejax.quantization._fusing import fuse_layers
from paddlejax.quantization._quantizers import AbsmaxQuantizer, PTQConfig, default_ptq_config
from paddlejax.quantization._rewriting import replace_layers
from paddlejax.static.quantization._graphs import with_linear_ops

_QUANTISED = {
    nn.Conv2DTranspose: Q.QuantizedConv2DTranspose,
    nn.Conv2D: Q.QuantizedConv2D,
    nn.Linear: Q.QuantizedLinear,
}
_BY_NAME = {kind.__name__: kind for kind in _QUANTISED}
_ARITHMETIC = quant.add, quant.subtract, quant.multiply, quant.divide, quant.matmul


def _is_skipped(layer: Layer) -> bool:
    return getattr(layer, "skip_quant", False) is True


def _quantised(layer: Layer, **options: Any) -> Q.QuantizedLinear:
    return next(made for kind, made in _QUANTISED.items() if isinstance(layer, kind))(layer, **options)


class ImperativeQuantAware:
    """Quantisation-aware training of the layers of `quantizable_layer_type` that do not set `skip_quant`.

    As in Paddle, `fuse_conv_bn` leaves the model as it is. The Predictor folds BatchNorm by itself.
    """

    def __init__(
        self,
        quantizable_layer_type: Sequence[str | type[Layer]] = ("Conv2D", "Linear", "Conv2DTranspose"),
        weight_quantize_type: str = "abs_max",
        activation_quantize_type: str = "moving_average_abs_max",
        weight_bits: int = 8,
        activation_bits: int = 8,
        moving_rate: float = 0.9,
        fuse_conv_bn: bool = False,
        weight_preprocess_layer: type[Layer] | None = None,
        act_preprocess_layer: type[Layer] | None = None,
        weight_quantize_layer: type[Layer] | None = None,
        act_quantize_layer: type[Layer] | None = None,
        onnx_format: bool = False,
    ) -> None:
        if "lsq" in weight_quantize_type + activation_quantize_type:
            raise Unimplemented("the lsq quantisers; give your own as weight_quantize_layer and act_quantize_layer")
        # On one rank, fleet's parallel layers are plain ones.
        named = [each for each in quantizable_layer_type if each not in ("ColumnParallelLinear", "RowParallelLinear")]
        choices: list[tuple[str, object, Sequence[object]]] = [
            *[("quantizable_layer_type", each, [*_BY_NAME, *_QUANTISED]) for each in named],
            ("weight_quantize_type", weight_quantize_type, ["abs_max", "channel_wise_abs_max"]),
            ("activation_quantize_type", activation_quantize_type, ["moving_average_abs_max"]),
            *[("the number of bits", each, range(1, 17)) for each in (weight_bits, activation_bits)],
        ]
        for what, given, allowed in choices:
            if given not in allowed:
                raise AssertionError(f"{what} must be in {allowed}, got {given!r}")
        self._kinds = tuple(_BY_NAME[each] if isinstance(each, str) else each for each in named)
        self._bits, self._moving_rate, self._onnx_format = activation_bits, moving_rate, onnx_format
        self._options = {
            "weight_bits": weight_bits,
            "activation_bits": activation_bits,
            "moving_rate": moving_rate,
            "weight_quantize_type": weight_quantize_type,
            "activation_quantize_type": activation_quantize_type,
            "weight_pre_layer": weight_preprocess_layer,
            "act_pre_layer": act_preprocess_layer,
            "weight_quant_layer": weight_quantize_layer,
            "act_quant_layer": act_quantize_layer,
        }

    def quantize(self, model: Layer) -> Layer:
        """Change `model` in place, and return it."""
        replace_layers(model, self._replacement)
        return model

    def _replacement(self, layer: Layer) -> Layer | None:
        if isinstance(layer, self._kinds) and not _is_skipped(layer):
            return Q.MAOutputScaleLayer(_quantised(layer, **self._options), self._moving_rate)
        if self._onnx_format or layer.sublayers() or isinstance(layer, Q.MovingAverageAbsMaxScale | Q.FakeQuantAbsMax):
            return None
        if isinstance(layer, _ARITHMETIC):  # Paddle rounds these to 8 bits at the default rate, whatever was asked.
            return Q.FakeQuantMAOutputScaleLayer(layer)
        return Q.MAOutputScaleLayer(layer, self._moving_rate)

    def save_quantized_model(
        self, layer: Layer, path: str | os.PathLike[str], input_spec: Sequence[object] | None = None, **config: Any
    ) -> None:
        """`jit.save`, to a `.pdmodel` unless `format` says otherwise.

        With `onnx_format`, weights are stored as int8, and as in Paddle each quantised layer's output is rounded.
        """
        format = config.pop("format", "pdmodel")
        if not self._onnx_format:
            return jit.save(layer, path, input_spec, format=format, **config)
        with building(None):  # paddleslim comes here in static mode.
            observers = [each for each in layer.sublayers() if type(each) is Q.MovingAverageAbsMaxScale and each._scale]
        try:
            for each in observers:
                each._quant_bits = self._bits
            jit.save(layer, path, input_spec, format="pdmodel", **config)
        finally:
            for each in observers:
                each._quant_bits = None
        saved = loading.load_with_info(Path(f"{os.fspath(path)}.pdmodel"))
        saving.save(with_linear_ops(saved), path, format)


def _sample(layer: Layer, inputs: tuple[Tensor, ...], output: Tensor) -> None:
    layer._quant_config.in_act_quantizer.sample_data(layer, inputs[:1])


class ImperativePTQ:
    """Quantisation of `Conv2D` and `Linear` after training: run sample data through the result of `quantize`."""

    def __init__(self, quant_config: PTQConfig = default_ptq_config) -> None:
        self._quant_config = quant_config

    def quantize(
        self, model: Layer, inplace: bool = False, fuse: bool = False, fuse_list: Sequence[Sequence[str]] | None = None
    ) -> Layer:
        """The model, sampling what it is given. With `fuse`, `fuse_list` pairs layers with their BatchNorm."""
        model = model if inplace else copy.deepcopy(model)
        if fuse:
            fuse_layers(model.eval(), fuse_list or (), inplace=True)
        for layer in model.sublayers():
            if isinstance(layer, nn.Conv2D | nn.Linear) and not layer.sublayers() and not _is_skipped(layer):
                layer._quant_config = copy.deepcopy(self._quant_config)
                layer.register_forward_post_hook(_sample)
        return model

    def save_quantized_model(
        self, model: Layer, path: str | os.PathLike[str], input_spec: Sequence[object] | None = None, **config: Any
    ) -> None:
        """Make `model` round with the scales found, and `jit.save` it, by default to a `.pdmodel`."""
        with building(None):
            replace_layers(model, _calibrated)
        jit.save(model, path, input_spec, **{"format": "pdmodel", **config})


def _calibrated(layer: Layer) -> Layer | None:
    if (config := getattr(layer, "_quant_config", None)) is None:
        return None
    inputs, weights = config.in_act_quantizer, config.wt_quantizer
    inputs.cal_thresholds()
    if not inputs.thresholds:  # No sample reached it, so it stays in floats.
        hooks = layer._forward_post_hooks.items()
        layer._forward_post_hooks = OrderedDict((key, each) for key, each in hooks if each is not _sample)
        return None
    made = _quantised(
        layer,
        weight_bits=weights.quant_bits,
        activation_bits=inputs.quant_bits,
        weight_quantize_type="abs_max" if isinstance(weights, AbsmaxQuantizer) else "channel_wise_abs_max",
        activation_quantize_type="moving_average_abs_max",
    )
    weights.sample_data(layer, (layer.weight,))
    weights.cal_thresholds()
    for rounding, found in (made._fake_quant_input, inputs), (made._fake_quant_weight, weights):
        rounding._scale.set_value(np.array(found.thresholds, "float32").ravel())
    return made.eval()
