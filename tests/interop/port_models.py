"""Small models as people write them, each with something for the port to get right."""

import dataclasses
import functools

import numpy as np

import paddlejax as paddle
import paddlejax.nn.functional as F
from paddlejax import nn
from paddlejax.distributed.fleet.utils import recompute
from paddlejax.static import InputSpec

ROWS, SEQUENCES, IMAGES = InputSpec([None, 4]), InputSpec([None, None, 4]), InputSpec([None, 3, None, None])
IDS = InputSpec([None, None], "int64")
MODELS = {}


def takes(*specs):
    def register(kind):
        MODELS[kind.__name__] = kind, list(specs)
        return kind

    return register


class Block(nn.Layer):
    """A convolution with its norm."""

    def __init__(self, in_channels, width):
        super().__init__()
        self.conv = nn.Conv2D(in_channels, width, 3, 2, 1, bias_attr=False)
        self.norm = nn.BatchNorm2D(width)

    def forward(self, x):
        # The norm stands in for a bias.
        normed = self.norm(self.conv(x))
        return F.relu(normed)


class Classifier(nn.Layer):
    def __init__(self, rate=0.5):
        super().__init__()
        self.blocks = nn.LayerList([Block(3, 4), Block(4, 6)])
        self.drop, self.head = nn.Dropout(rate), nn.Linear(6, 2)

    def forward(self, images):
        for block in self.blocks:
            images = block(images)
        return self.head(self.drop(images.mean([2, 3])))


@takes(IMAGES)
class ChannelsLast(nn.Layer):
    def __init__(self):
        super().__init__()
        self.stem, self.gate = nn.Conv2D(3, 4, 8, 8), nn.Linear(4, 4)

    def forward(self, x):
        x = self.stem(x)
        b, c, h, w = x.shape
        gate = self.gate(F.adaptive_avg_pool2d(x, 1).flatten(1))
        x = x * gate.reshape([b, c, 1, 1]) + gate[:, :, None, None] + gate.unsqueeze(-1).unsqueeze(-1)
        x[:, 2] = x[:, 3]
        x[x < 0] = 0
        tokens = x.reshape([b, c, h * w]).transpose([0, 2, 1])
        return self.gate(tokens), x[:, :, 0, -1]


@takes(IDS, IDS)
class Language(nn.Layer):
    def __init__(self):
        super().__init__()
        self.parts = nn.LayerDict({"words": nn.Embedding(16, 4), "last": nn.Tanh(), "first": nn.Linear(4, 4)})
        self.places = np.linspace(0, 1, 128, dtype="float32").reshape(32, 4)

    def forward(self, x, labels):
        for part in self.parts.values():
            x = part(x)
        x = x + paddle.to_tensor(self.places[: x.shape[1]])
        logits = paddle.matmul(x, self.parts.words.weight, transpose_y=True)
        return F.cross_entropy(logits, labels, ignore_index=0), F.cross_entropy(logits, labels, label_smoothing=0.1)


@takes(IDS, SEQUENCES)
class TwoKindsOfMask(nn.Layer):
    def __init__(self):
        super().__init__()
        self.attention = nn.MultiHeadAttention(4, 2)

    def forward(self, ids, x):
        causal = paddle.full([x.shape[1], x.shape[1]], -1e9).triu(1)
        x = self.attention(self.attention(x, attn_mask=(ids != 0).unsqueeze([1, 2])), attn_mask=causal)
        q = x.reshape([0, 0, 2, 2])
        return F.scaled_dot_product_attention(q, q, q, dropout_p=0.1, is_causal=True, training=self.training)


class Cell(nn.RNNCellBase):
    state_shape, input_size = (3,), 4

    def __init__(self):
        super().__init__()
        self.fc = nn.Linear(7, 3)

    def forward(self, x, h):
        h = paddle.tanh(self.fc(paddle.concat([x, h], -1)))
        return h, h


@takes(SEQUENCES, InputSpec([None], "int64"))
class OverCells(nn.Layer):
    def __init__(self):
        super().__init__()
        self.rnn = nn.BiRNN(Cell(), nn.LSTMCell(4, 2))

    def forward(self, x, lengths):
        y, (h, (_, c)) = self.rnn(x, sequence_length=lengths)
        return y * F.sequence_mask(lengths, x.shape[1], "float32").unsqueeze(-1), h, c


@takes(InputSpec([None, 3, 4, 4]))
class Reparametrised(nn.Layer):
    def __init__(self):
        super().__init__()
        self.conv, self.fc = nn.utils.spectral_norm(nn.Conv2D(3, 4, 3)), nn.utils.weight_norm(nn.Linear(4, 2))

    def forward(self, x):
        return self.fc(self.conv(x).mean([2, 3]))


@takes(InputSpec([None, 4, 3, 3]))
class OwnWeights(nn.Layer):
    def __init__(self):
        super().__init__()
        self.weight = self.create_parameter([4, 1, 3, 3])
        self.register_buffer("means", paddle.full([2], 0.5))
        self.register_buffer("variances", paddle.ones([2]))

    def forward(self, x):
        x = F.conv2d_transpose(x, self.weight, stride=2, padding=1, output_padding=1, groups=2)
        x = F.batch_norm(x, self.means, self.variances, training=self.training)
        return F.pixel_unshuffle(x, 2), F.instance_norm(x)


@takes(InputSpec([16, 4]), InputSpec([2, None], "int64"))
class Graph(nn.Layer):
    def forward(self, x, edges):
        messages = paddle.gather(x, edges[0])
        x = paddle.scatter(x, edges[1], messages, overwrite=False) + paddle.index_add(x, edges[1], 0, messages)
        best, places = paddle.topk(x, 2)
        return paddle.split(paddle.put_along_axis(x, places, F.softmax(best), -1), [1, -1, 1], 1)


@dataclasses.dataclass
class Pair:
    left: paddle.Tensor
    right: paddle.Tensor = None


@takes(ROWS)
class Pythonic(nn.Layer):
    def __init__(self):
        super().__init__()
        self.fc, self.act = nn.Linear(4, 4), functools.partial(F.leaky_relu, negative_slope=0.3)
        self.twice, self.square = lambda x: x * 2, lambda x: x**2

    def forward(self, x):
        def inner(value):
            return self.act(recompute(self.fc, value))

        pair = Pair(inner(self.twice(x)))
        return tuple(each for each in [pair.left, None, self.square(x)] if each is not None)


class Dense(nn.Sequential):
    def __init__(self, width):
        super().__init__(nn.Linear(width, 2), nn.Tanh())

    def forward(self, x):
        return paddle.concat([x, super().forward(x)], 1)


class Stage(nn.Layer):
    def __init__(self, width, depth, norm):
        super().__init__()
        self.before, self.after = norm(width), norm(width)
        self.layers = nn.LayerList([Dense(width + 2 * place) for place in range(depth)])

    def forward(self, x):
        x = self.after(self.before(x))
        for layer in self.layers:
            x = layer(x)
        return x


@takes(ROWS)
class Stages(nn.Sequential):
    def __init__(self):
        super().__init__(Stage(4, 2, nn.LayerNorm), Stage(8, 3, nn.BatchNorm1D))


class Expanding(nn.Layer):
    def __init__(self, hidden):
        super().__init__()
        expansion = [nn.Sequential(nn.Linear(4, hidden), nn.ReLU())] if hidden != 4 else []
        self.body = nn.Sequential(*expansion, nn.LayerNorm(hidden), nn.Linear(hidden, 4))

    def forward(self, x):
        return x + self.body(x)


@takes(ROWS)
class OptionalLayers(nn.Sequential):
    def __init__(self):
        super().__init__(Expanding(4), Expanding(6), Expanding(9))
