"""Times ResNet-50, MobileNetV3 and a transformer, saved and loaded, in float32, bfloat16 and int8.

    python benchmarks/precisions.py [MODEL ...]

The int8 program is the same model after `paddle.quantization.PTQ`. The precisions take turns in one process.
"""

import sys
import tempfile
import time
from statistics import median

import jax
import numpy as np

import paddlejax as paddle
from paddlejax import nn, quantization

MODELS = ("resnet50", "mobilenet_v3_large", "transformer")
ROUNDS, CALLS = 8, 10


def model_and_input(name):
    paddle.seed(0)
    random = np.random.default_rng(0)
    if name != "transformer":
        return getattr(paddle.vision.models, name)(), random.standard_normal((1, 3, 224, 224), "float32")
    layer = nn.TransformerEncoderLayer(384, 12, 1536, activation="gelu")
    return nn.TransformerEncoder(layer, 6), random.standard_normal((4, 128, 384), "float32")


def quantised(model, x):
    observer, config = quantization.observers.AbsmaxObserver(), quantization.QuantConfig(None, None)
    config.add_type_config([nn.Conv2D, nn.Linear], observer, observer)
    calibrated = (method := quantization.PTQ(config)).quantize(model)
    calibrated(paddle.to_tensor(x))
    return method.convert(calibrated)


def save(name, folder):
    """Writes `folder/float` and `folder/quantised`, and returns an input."""
    model, x = model_and_input(name)
    model.eval()
    for prefix, layer in (("float", model), ("quantised", quantised(model, x))):
        paddle.jit.save(layer, f"{folder}/{prefix}", [paddle.static.InputSpec(x.shape)])
    return x


def seconds(program, x):
    start = time.perf_counter()
    program(x)
    return time.perf_counter() - start


def measure(name):
    with tempfile.TemporaryDirectory() as folder:
        x = save(name, folder)
        prefixes = {"float32": "float", "bfloat16": "float", "int8": "quantised"}
        programs = {each: paddle.load_program(f"{folder}/{prefixes[each]}", precision=each) for each in prefixes}
    times = {each: [] for each in programs}
    for program in programs.values():
        program.compile(x)
    for _ in range(ROUNDS):
        for precision, program in programs.items():
            times[precision] += [seconds(program, x) for _ in range(CALLS)]
    exact = programs["float32"](x)
    for precision, program in programs.items():
        took, error = median(times[precision]), np.linalg.norm(program(x) - exact) / np.linalg.norm(exact)
        gain = median(times["float32"]) / took
        print(f"{name:20}{precision:9}{took * 1e3:7.1f} ms {gain:5.2f}x   relative error {error:.1e}", flush=True)


if __name__ == "__main__":
    print(f"JAX {jax.__version__} on {paddle.get_device()}")
    for name in sys.argv[1:] or MODELS:
        measure(name)
