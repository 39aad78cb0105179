"""The work that `against_paddle.py` times, as ordinary Paddle code. Each is a generator with one number for a step."""

import itertools
import os

import numpy as np
import paddle
from paddle import inference, nn
from paddle.vision import models

F = nn.functional
random = np.random.default_rng(0)
WORDS, CLASSES = 5000, 10


def noise(*shape):
    return random.standard_normal(shape, np.float32)


def reproducible(net):
    """The same weights under Paddle and paddlejax, whose random numbers differ."""
    for _, weight in sorted(net.named_parameters()):
        if weight.ndim > 1:
            inputs = weight.shape[0] if weight.ndim == 2 else np.prod(weight.shape[1:])
            weight.set_value(noise(*weight.shape) / np.float32(inputs**0.5))
        elif weight.numpy().std():
            weight.set_value(noise(*weight.shape) / 100)
    for layer in net.sublayers():
        if isinstance(layer, nn.Dropout):
            layer.p = 0.0
    return net


class Text(nn.Layer):
    """Scores for each token or, if `pooled`, for the whole text."""

    def __init__(self, body, width, pooled=True):
        super().__init__()
        self.words, self.body, self.scores = nn.Embedding(WORDS, width), body, nn.Linear(width, CLASSES)
        self.pooled = pooled

    def forward(self, ids):
        states = self.body(self.words(ids) * 64)
        states = states[0] if isinstance(states, tuple) else states
        return self.scores(states.mean(1) if self.pooled else states)


def encoder(layers, width, heads, **options):
    return nn.TransformerEncoder(nn.TransformerEncoderLayer(width, heads, 4 * width, 0.0, **options), layers)


def dense(activation, *widths):
    layers = [each for pair in itertools.pairwise(widths) for each in (activation(), nn.Linear(*pair))]
    return nn.Sequential(*layers[1:])


def fit(net, batches, rule=paddle.optimizer.AdamW, loss_of=None):
    optimizer = rule(1e-4, parameters=reproducible(net).parameters())
    for batch in itertools.cycle(batches):
        if loss_of:
            loss = loss_of(batch)
        else:
            scores = net(paddle.to_tensor(batch)).reshape([-1, CLASSES])
            loss = F.cross_entropy(scores, paddle.to_tensor(np.arange(scores.shape[0]) % CLASSES))
        loss.backward()
        optimizer.step()
        optimizer.clear_grad()
        yield loss.item()


def fit_images(net, *shape):
    return fit(net, noise(3, *shape), paddle.optimizer.Momentum)


def classify(net, *shape):
    reproducible(net).eval()
    for images in itertools.cycle(noise(3, *shape)):
        with paddle.no_grad():
            scores = net(paddle.to_tensor(images))
        yield scores.max().item()


def fit_heat_equation():
    net = dense(nn.Tanh, 2, 64, 64, 64, 1)

    def residual(points):
        points = paddle.to_tensor(points, stop_gradient=False)
        slopes = paddle.grad(net(points), points, create_graph=True)[0]
        bends = paddle.grad(slopes[:, 1], points, create_graph=True)[0]
        return (slopes[:, 0] - bends[:, 1] - 1).square().mean()

    return fit(net, noise(8, 512, 2), loss_of=residual)


def texts(batch, lengths):
    return [random.integers(WORDS, size=(batch, length)) for length in lengths]


def explore():
    for rows in itertools.count(4):
        table = paddle.to_tensor(noise(rows, 8))
        scaled = (table - table.mean(0)) / table.std(0)
        yield (scaled @ scaled.T).abs().max().item() + table[table[:, 0] > -1].sum().item()


def generate(layers, width, heads, cached):
    net = reproducible(Text(encoder(layers, width, heads, activation="gelu", normalize_before=True), width))
    net.eval()
    caches = net.body.gen_cache(paddle.zeros([1, 1, width]))
    for length in itertools.count(1):
        with paddle.no_grad():
            if cached:
                states, caches = net.body(net.words(paddle.to_tensor([[length]])) * 64, cache=caches)
            else:
                states = net(paddle.to_tensor([list(range(length))]))
        yield states.abs().mean().item()


SAVED = {
    "resnet50": lambda: (models.resnet50(), noise(1, 3, 224, 224)),
    "mobilenet": lambda: (models.mobilenet_v3_large(), noise(1, 3, 224, 224)),
    "transformer": lambda: (Text(encoder(6, 384, 6, activation="gelu"), 384), texts(4, [128])[0]),
}


def save_programs():
    """Run under real Paddle, so that each file is as it writes them."""
    for name, make in SAVED.items():
        net, example = make()
        net.eval()
        spec = paddle.static.InputSpec(example.shape, example.dtype.name)
        paddle.jit.save(net, f"{os.environ['PROGRAMS']}/{name}", [spec])
        np.save(f"{os.environ['PROGRAMS']}/{name}.npy", example)


def predict(model, params, inputs):
    config = inference.Config(model, params)
    config.set_cpu_math_library_num_threads(int(os.environ.get("OMP_NUM_THREADS", os.cpu_count())))
    config.enable_mkldnn()
    config.set_mkldnn_cache_capacity(10)
    predictor = inference.create_predictor(config)
    for each in itertools.cycle(inputs):
        predictor.get_input_handle(predictor.get_input_names()[0]).copy_from_cpu(each)
        predictor.run()
        yield predictor.get_output_handle(predictor.get_output_names()[0]).copy_to_cpu()[0].max()


def saved(name):
    prefix = f"{os.environ['PROGRAMS']}/{name}"
    return predict(f"{prefix}.json", f"{prefix}.pdiparams", [np.load(f"{prefix}.npy")])


def ocr(part, shapes):
    prefix = f"{os.environ['OCR_MODELS']}/ch_PP-OCRv4_{part}_infer/inference"
    pixels = noise(max(map(np.prod, shapes)))
    return predict(f"{prefix}.pdmodel", f"{prefix}.pdiparams", [pixels[: np.prod(s)].reshape(s) for s in shapes])


def sizes(low, high):
    return random.integers(low, high + 1, 100).tolist()


GROUPS = {
    "Saved programs": {
        "ResNet-50, 1x224x224": lambda: saved("resnet50"),
        "MobileNetV3-large, 1x224x224": lambda: saved("mobilenet"),
        "Transformer, 6 layers of 384, 4x128 tokens": lambda: saved("transformer"),
        "PP-OCRv4 detector, 1x640x640": lambda: ocr("det", [(1, 3, 640, 640)]),
        "PP-OCRv4 recogniser, 6x48x320": lambda: ocr("rec", [(6, 3, 48, 320)]),
    },
    "Training steps": {
        "MLP, 2 layers of 128, batch 32": lambda: fit(dense(nn.ReLU, 64, 128, 128, CLASSES), noise(8, 32, 64)),
        "LeNet, batch 64": lambda: fit_images(models.LeNet(), 64, 1, 28, 28),
        "ResNet-18, 16x64x64": lambda: fit_images(models.resnet18(num_classes=CLASSES), 16, 3, 64, 64),
        "MobileNetV2 x0.5, 8x96x96": lambda: fit_images(models.mobilenet_v2(scale=0.5, num_classes=10), 8, 3, 96, 96),
        "Transformer, 4 layers of 256, 8x64 tokens": lambda: fit(Text(encoder(4, 256, 4), 256), texts(8, [64] * 4)),
        "GRU, 2 layers of 128, 32x48 tokens": lambda: fit(Text(nn.GRU(128, 128, 2), 128), texts(32, [48] * 4)),
        "MLP with second derivatives in its loss": fit_heat_equation,
    },
    "Varying sizes": {
        "PP-OCRv4 detector, sides of 416 to 768": lambda: ocr(
            "det", [(1, 3, 32 * down, 32 * across) for down, across in zip(sizes(13, 24), sizes(13, 24))]
        ),
        "PP-OCRv4 recogniser, 1 to 4 lines of 320 to 1,000": lambda: ocr(
            "rec", [(lines, 3, 48, width) for lines, width in zip(sizes(1, 4), sizes(320, 1000))]
        ),
        "Training a transformer to tag 32 to 128 tokens": lambda: fit(
            Text(encoder(2, 128, 4, activation="gelu"), 128, pooled=False), texts(16, sizes(32, 128))
        ),
        "Training an LSTM on 16 to 64 tokens": lambda: fit(Text(nn.LSTM(128, 128), 128), texts(32, sizes(16, 64))),
    },
    "Shapes that never repeat": {
        "Small ops on a growing table": explore,
        "Rereading a growing text, 2 layers of 128": lambda: generate(2, 128, 4, cached=False),
        "Generating with a cache, 6 layers of 768": lambda: generate(6, 768, 12, cached=True),
    },
}
