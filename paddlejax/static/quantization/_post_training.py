"""Quantises a saved program, with scales that are found by running it on samples."""

from __future__ import annotations

import functools
import itertools
import os
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

import numpy as np
from numpy.typing import ArrayLike

from paddlejax._builder.importing import locate
from paddlejax._core.errors import InvalidArgument, PreconditionNotMet, Unimplemented
from paddlejax._core.graph import Node, Value, values_in
from paddlejax._engine.passes import Precision
from paddlejax._formats import loading, saving
from paddlejax._formats.legacy_ops import LEGACY_OPS
from paddlejax._formats.saved import SavedProgram
from paddlejax.inference._loaded import LoadedProgram
from paddlejax.ops import OPS
from paddlejax.reader import batch
from paddlejax.static._inference_model import load_inference_model
from paddlejax.static._program import Program
from paddlejax.static._scope import Scope, global_scope, scope_guard
from paddlejax.static.quantization import quant_config
from paddlejax.static.quantization._graphs import Rounding, with_linear_ops, with_roundings
from paddlejax.static.quantization._thresholds import closest_bin, least_error, percentile_bin

Batch = Mapping[str, ArrayLike] | Sequence[Mapping[str, ArrayLike]] | Sequence[ArrayLike]
Measure = TypeVar("Measure")
_BINS = 2048
_ACTIVATION_TYPES = ["abs_max", "range_abs_max", "moving_average_abs_max"]  # The last two differ only in training.
# The axis of each product's weight that holds its output channels.
_CHANNEL_AXES = {
    "conv2d": 0, "depthwise_conv2d": 0, "conv2d_transpose": 1, "matmul": 1, "matmul_with_flatten": 1, "linear_v2": 1,
}  # fmt: skip


class PostTrainingQuantization:
    """Quantises the operands of a saved program's products, or of the ops in `quantizable_op_type`.

    Ops inside an `if` or `while` stay in floats. `learning_rate`, `freeze_model`, `is_use_cache_file` and `cache_dir`
    change nothing that the result computes. Nor does `optimize_model`, given a scale for each channel.
    """

    def __init__(
        self,
        executor: object,
        model_dir: str | os.PathLike[str],
        scope: Scope | None = None,
        model_filename: str | None = None,
        params_filename: str | None = None,
        batch_generator: Callable[[], Iterable[Batch]] | None = None,
        sample_generator: Callable[[], Iterable[Sequence[ArrayLike]]] | None = None,
        data_loader: Iterable[Batch] | Callable[[], Iterable[Batch]] | None = None,
        batch_size: int = 10,
        batch_nums: int | None = None,
        algo: str = "KL",
        hist_percent: float = 0.99999,
        quantizable_op_type: Collection[str] = (),
        round_type: str = "round",
        learning_rate: float = 0.001,
        is_full_quantize: bool = False,
        bias_correction: bool = False,
        activation_bits: int = 8,
        weight_bits: int = 8,
        activation_quantize_type: str = "range_abs_max",
        weight_quantize_type: str = "channel_wise_abs_max",
        onnx_format: bool = False,
        freeze_model: bool = True,
        optimize_model: bool = False,
        is_use_cache_file: bool = False,
        skip_tensor_list: Collection[str] | None = None,
        same_scale_tensor_list: Sequence[Sequence[str]] | None = None,
        cache_dir: str | None = None,
        scale_dict: Mapping[str, float] | None = None,
        return_graph: bool = False,
        deploy_backend: str | None = None,
    ) -> None:
        names = quantizable_op_type or quant_config.SUPPORT_WEIGHT_QUANTIZATION_OP_DICT
        self._by_channel = weight_quantize_type == "channel_wise_abs_max"
        for name, given, allowed in (
            ("algo", algo, ["KL", "hist", "avg", "abs_max", "mse", "emd"]),
            ("round_type", round_type, ["round"]),
            ("weight_quantize_type", weight_quantize_type, ["abs_max", "channel_wise_abs_max"]),
            ("activation_quantize_type", activation_quantize_type, _ACTIVATION_TYPES),
            *[("quantizable_op_type", each, list(quant_config.SUPPORT_QUANTIZATION_OP_DICT)) for each in names],
            *[("the number of bits", each, range(2, 17)) for each in (activation_bits, weight_bits)],
        ):  # fmt: skip
            if given not in allowed:
                raise InvalidArgument(f"{name} must be in {allowed}, got {given!r}")
        for name, is_given in {
            "is_full_quantize; name the ops in quantizable_op_type": is_full_quantize,
            "deploy_backend; name the ops in quantizable_op_type": deploy_backend,
            "bias_correction": bias_correction,
            "optimize_model, unless each channel has a scale": optimize_model and not self._by_channel,
            "same_scale_tensor_list; give the scales in scale_dict": same_scale_tensor_list,
            "return_graph": return_graph,
        }.items():
            if is_given:
                raise Unimplemented(f"PostTrainingQuantization with {name}")
        if data_loader is None and sample_generator and not batch_generator:
            data_loader = functools.partial(_stacked, batch(sample_generator, batch_size))
        if (source := batch_generator if data_loader is None else data_loader) is None:
            raise InvalidArgument("give samples as data_loader, batch_generator or sample_generator")
        self._source, self._batch_nums, self._scope = source, batch_nums or None, scope
        self._files = locate(model_dir, model_filename, params_filename)
        self._ops = {LEGACY_OPS[name].op.name for name in names}
        self._ops |= {"linear_v2"} if "matmul" in self._ops else set()
        self._skipped, self._given_scales = set(skip_tensor_list or ()), scale_dict or {}
        self._algo, self._hist_percent, self._onnx_format = algo, hist_percent, onnx_format
        self._activation_bits, self._weight_bits = activation_bits, weight_bits
        self._scales_at_run_time = activation_quantize_type == "abs_max"
        self._quantised: SavedProgram | None = None

    def quantize(self) -> Program:
        """Find the scales. Returns the quantised program, whose parameters go into the scope."""
        saved = loading.load_with_info(*self._files)
        constants = saved.graph.constants
        operands = dict.fromkeys(x for node in saved.graph.nodes for x in self._operands(node, constants))
        activations = [x for x in operands if x not in constants]
        scales = {} if self._scales_at_run_time or not activations else self._thresholds(saved, activations)
        scales |= {x: self._given_scales[x.name] for x in activations if x.name in self._given_scales}

        def rounding(node: Node, x: Value) -> Rounding:
            if x not in constants:
                return Rounding(self._activation_bits, scales.get(x))
            has_channels = self._by_channel and constants[x].ndim > 1
            is_transposed = node.args.get("transpose_y") or node.args.get("transpose_weight")
            axis = 0 if is_transposed else _CHANNEL_AXES[node.op]
            return Rounding(self._weight_bits, axis=axis if has_channels else None)

        saved = with_roundings(saved, lambda node: {x: rounding(node, x) for x in self._operands(node, constants)})
        self._quantised = with_linear_ops(saved) if self._onnx_format else saved
        files = saving.serialize(self._quantised)
        with scope_guard(self._scope or global_scope()):
            program, *_ = load_inference_model(
                None, None, model_filename=files.program, params_filename=files.parameter_bytes()
            )
        return program

    def save_quantized_model(
        self,
        save_model_path: str | os.PathLike[str],
        model_filename: str | None = None,
        params_filename: str | None = None,
    ) -> None:
        """Write `model.pdmodel`, or `model_filename`, into a folder. As in Paddle, the parameters take its prefix."""
        if self._quantised is None:
            raise PreconditionNotMet("call quantize before save_quantized_model")
        prefix, format = saving.destination(Path(save_model_path, model_filename or "model"), None, "pdmodel")
        saving.save(self._quantised, prefix, format)

    def _operands(self, node: Node, constants: Collection[Value]) -> Sequence[Value]:
        if node.op not in self._ops or any(x.name in self._skipped for x in node.inputs):
            return ()
        operands = values_in(node.args[each.name] for each in OPS[node.op].operands[:2])
        if node.op not in _CHANNEL_AXES and any(x in constants for x in operands):  # Such as the addition of a bias.
            return ()
        return () if any(x.type and x.type.dtype != np.float32 for x in operands) else operands

    def _thresholds(self, saved: SavedProgram, values: list[Value]) -> dict[Value, float]:
        graph, names = replace(saved.graph, outputs=tuple(values)), [x.name for x in values]
        program = LoadedProgram(
            replace(saved, graph=graph, output_names=names),
            str(self._files[0]),
            None,
            False,
            Precision.named("float32"),
        )

        def measured(measure: Callable[[Value, np.ndarray], Measure]) -> dict[Value, list[Measure]]:
            """For each value, the measure of each batch."""
            found = defaultdict(list)
            for feeds in self._feeds(saved):
                for x, (array, _) in zip(values, program._run(feeds)):
                    if np.size(array):
                        found[x].append(measure(x, np.asarray(array)))
            if not found:
                raise InvalidArgument("there were no samples; KL and hist read them twice, so give no iterator")
            return found

        if self._algo == "abs_max":
            return {x: max(each) for x, each in measured(lambda _, a: float(abs(a).max())).items()}
        if self._algo == "avg":  # Of each sample's largest magnitude.
            means = measured(lambda _, a: abs(a).reshape(len(a), -1).max(1).mean())
            return {x: float(np.mean(each)) for x, each in means.items()}
        if self._algo in ("mse", "emd"):
            errors = measured(lambda _, a: least_error(a, self._activation_bits, self._algo == "emd"))
            return {x: min(each)[1] for x, each in errors.items()}
        ends = measured(lambda _, a: [float(abs(a).min()), float(abs(a).max())])
        edges = {x: np.histogram_bin_edges(each, _BINS) for x, each in ends.items()}
        counts = {x: np.zeros(_BINS) for x in edges}
        measured(lambda x, a: np.add(counts[x], np.histogram(abs(a), edges[x])[0], out=counts[x]))
        return {x: (self._bin(counts[x]) + 0.5) * (edges[x][1] - edges[x][0]) for x in edges}

    def _bin(self, counts: np.ndarray) -> int:
        if self._algo == "KL":
            return closest_bin(counts, self._activation_bits)
        return percentile_bin(counts, self._hist_percent)

    def _feeds(self, saved: SavedProgram) -> Iterator[list[np.ndarray]]:
        for given in itertools.islice(self._source() if callable(self._source) else self._source, self._batch_nums):
            items = given if isinstance(given, list | tuple) else [given]
            if isinstance(by_name := items[0], Mapping):
                if missing := [feed.name for feed in saved.feeds if feed.name not in by_name]:
                    raise InvalidArgument(f"a batch lacks the inputs {missing}")
                items = [by_name[feed.name] for feed in saved.feeds]
            if len(items) < len(saved.feeds):
                raise InvalidArgument(f"the program has {len(saved.feeds)} inputs, and a batch only {len(items)}")
            yield [np.asarray(each) for each in items[: len(saved.feeds)]]


def _stacked(batches: Callable[[], Iterable[Sequence[Sequence[ArrayLike]]]]) -> Iterator[Batch]:
    return ([np.stack(column) for column in zip(*samples)] for samples in batches())
