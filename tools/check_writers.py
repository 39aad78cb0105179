"""Have real Paddle run what our writers save, and compare its answers with ours.

    python tools/check_writers.py PYTHON [PYTHON ...] [--model FOLDER ...]

Each PYTHON has a real Paddle installed. A small network is saved in both formats, and so is each `--model`, which is
fed random inputs. Paddle 2 is given the `.pdmodel` alone.
"""

from __future__ import annotations

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from paddlejax.core.errors import Unimplemented
from paddlejax.core.graph import Graph, TensorType, Value
from paddlejax.io.formats import loading, saving
from paddlejax.io.formats.saved import SavedProgram
from paddlejax.io.formats.scopes import Scope
from paddlejax.static._loaded import LoadedProgram

PREDICT = """
import sys, numpy as np
from paddle import inference
model, parameters, inputs, outputs = sys.argv[1:]
config = inference.Config(model, parameters)
config.disable_glog_info()
config.disable_mkldnn()
predictor = inference.create_predictor(config)
for name, array in np.load(inputs).items():
    predictor.get_input_handle(name).copy_from_cpu(array)
predictor.run()
np.savez(outputs, *(predictor.get_output_handle(name).copy_to_cpu() for name in predictor.get_output_names()))
"""
VERSION = "import importlib.metadata as m; print(m.version('paddlepaddle'))"


def small_network() -> SavedProgram:
    """Convolution, normalisation, pooling, lists, tensor-valued attributes and two outputs; no temporary has a type."""
    scope, random, constants = Scope(), np.random.default_rng(0), {}

    def op(name: str, **args: Any) -> Any:
        return scope.emit(name, args, name, count=2)[0]

    def weight(*shape: int) -> Value:
        constants[value := Value(f"w{len(constants)}")] = random.uniform(0.1, 0.5, shape).astype("float32")
        return value

    image = Value("image", TensorType(np.dtype("float32"), (-1, 3, 8, 8)))
    factor = Value("factor", TensorType(np.dtype("float32"), (1,)))
    x = op("conv2d", input=image, filter=weight(4, 3, 3, 3), paddings=(1, 1))
    x = op("batch_norm", x=x, mean=weight(4), variance=weight(4), scale=weight(4), bias=weight(4), is_test=True)
    x = op("pool2d", x=op("leaky_relu", x=x, negative_slope=0.1), kernel_size=(2, 2), strides=(2, 2))
    left, right = op("split_with_num", x=x, num=2, axis=1)
    x = op("concat", x=(op("hardswish", x=right), op("scale", x=left, scale=factor, bias=0.5)), axis=1)
    x = op("mean", x=op("transpose", x=x, perm=(0, 2, 3, 1)), axis=(1,))
    x = op("matmul", x=op("reshape", x=x, shape=(0, 16)), y=weight(5, 16), transpose_y=True)
    x = op("softmax", x=op("add", x=op("add", x=x, y=weight(5)), y=op("full", shape=(5,), value=0.25)))
    outputs = (x, op("argmax", x=x, axis=-1, dtype=np.dtype("int64")))
    graph = Graph((image, factor), tuple(scope.nodes), outputs, constants)
    return SavedProgram(graph, ["scores", "best"], {value.name: value for value in constants})


def random_feeds(saved: SavedProgram, size: int) -> dict[str, np.ndarray]:
    random, feeds = np.random.default_rng(1), {}
    for feed in saved.feeds:
        assert feed.type
        shape = [n if n >= 0 else size if axis else 2 for axis, n in enumerate(feed.type.shape)]
        values = random.normal(size=shape) if feed.type.dtype.kind == "f" else random.integers(0, 2, shape)
        feeds[feed.name] = values.astype(feed.type.dtype)
    return feeds


def verdict(python: str, model: Path, expected: list[np.ndarray]) -> str:
    inputs, outputs = model.with_name("inputs.npz"), model.with_name("outputs.npz")
    command = [python, "-c", PREDICT, model, model.with_suffix(".pdiparams"), inputs, outputs]
    run = subprocess.run(command, capture_output=True, text=True, check=False)  # type: ignore[arg-type]
    if run.returncode:
        return f"FAILED with status {run.returncode}: {run.stderr[-600:]}"
    actual = list(np.load(outputs).values())
    if [(each.dtype, each.shape) for each in actual] != [(each.dtype, each.shape) for each in expected]:
        return "FAILED: the outputs have other types"
    error = max(np.abs(a - b).max() / max(np.abs(b).max(), 1) for a, b in zip(actual, expected))
    return f"{'ok' if error < 1e-4 else 'FAILED'}, largest error {error:.1e}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("pythons", nargs="+", metavar="PYTHON")
    parser.add_argument("--model", action="append", default=[], help="a further saved program to check")
    parser.add_argument("--size", type=int, default=64, help="for unknown sizes other than the batch")
    options = parser.parse_args()
    versions = {each: subprocess.check_output([each, "-c", VERSION], text=True).strip() for each in options.pythons}
    failed = False
    for title in ["small network", *options.model]:
        saved = loading.load(title) if title in options.model else small_network()
        feeds = random_feeds(saved, options.size)
        expected = LoadedProgram(saved, title)(**feeds)
        for format in ("pdmodel", "json"):
            with tempfile.TemporaryDirectory() as folder:
                try:
                    model = saving.save(saved, Path(folder, "model"), format)
                except Unimplemented as error:
                    print(f"{title} as .{format}: FAILED, {error}")
                    failed = True
                    continue
                np.savez(Path(folder, "inputs.npz"), **feeds)  # type: ignore[arg-type]
                for python, version in versions.items():
                    if format == "pdmodel" or not version.startswith("2."):
                        result = verdict(python, model, list(expected) if isinstance(expected, tuple) else [expected])
                        print(f"{title} as .{format} in Paddle {version}: {result}", flush=True)
                        failed |= result.startswith("FAILED")
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
