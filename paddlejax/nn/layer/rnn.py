"""Recurrent cells, and the layers that run them over sequences."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from paddlejax import tensor as T
from paddlejax._builder.scan import scan
from paddlejax._core.errors import InvalidArgument
from paddlejax._eager.dispatch import call
from paddlejax._eager.dtypes import get_default_dtype
from paddlejax._eager.symbols import as_index, is_open
from paddlejax._eager.tensor import Tensor
from paddlejax.nn import functional as F
from paddlejax.nn._param_attr import ParamAttr
from paddlejax.nn.initializer import Constant, Uniform
from paddlejax.nn.layer.container import LayerList
from paddlejax.nn.layer.layers import Layer

__all__ = ["GRU", "LSTM", "RNN", "BiRNN", "GRUCell", "LSTMCell", "RNNCellBase", "SimpleRNN", "SimpleRNNCell"]

_GATES = {"LSTM": 4, "GRU": 3, "RNN_TANH": 1, "RNN_RELU": 1}
_WEIGHTS = ("weight_ih", "weight_hh", "bias_ih", "bias_hh")


def _map_nested(function: Callable[..., Any], *trees: Any) -> Any:
    """`function` on the matching tensors of equally nested lists, tuples and dicts."""
    first = trees[0]
    if isinstance(first, dict):
        return {key: _map_nested(function, *[tree[key] for tree in trees]) for key in first}
    if isinstance(first, (list, tuple)):
        return getattr(first, "_make", type(first))([_map_nested(function, *parts) for parts in zip(*trees)])
    return function(*trees)


def _first_tensor(tree: Any) -> Tensor:
    leaves: list[Tensor] = []
    _map_nested(leaves.append, tree)
    return leaves[0]


class RNNCellBase(Layer):
    """The base of cells, whose `forward(inputs, states)` gives one step's outputs and the new states."""

    @property
    def state_shape(self) -> Any:
        """The shape of a state without its batch, nested as the states are."""
        raise NotImplementedError(f"{type(self).__name__} must define state_shape")

    def get_initial_states(
        self, batch_ref: Any, shape: Any = None, dtype: Any = None, init_value: float = 0.0, batch_dim_idx: int = 0
    ) -> Any:
        """States full of `init_value`, for the batch of `batch_ref`."""
        batch = _first_tensor(batch_ref)._shape[batch_dim_idx]

        def fill(shape: Any, dtype: Any) -> Any:
            if isinstance(shape[0], int):
                return T.full([batch, *shape[shape[0] == -1 :]], init_value, dtype)
            return type(shape)(map(fill, shape, dtype if isinstance(dtype, (list, tuple)) else [dtype] * len(shape)))

        return fill(shape or self.state_shape, dtype or getattr(self, "state_dtype", None) or get_default_dtype())


class _Cell(RNNCellBase):
    def __init__(self, mode: str, input_size: int, hidden_size: int, attrs: Sequence[Any], proj_size: int = 0) -> None:
        super().__init__()
        if not 0 <= proj_size < hidden_size:
            raise InvalidArgument(f"hidden_size must be positive and exceed proj_size, got {hidden_size}, {proj_size}")
        self._mode, self.input_size, self.hidden_size, self.proj_size = mode, input_size, hidden_size, proj_size
        rows, fill = _GATES[mode] * hidden_size, Uniform(-(hidden_size**-0.5), hidden_size**-0.5)
        shapes = [rows, input_size], [rows, proj_size or hidden_size], [rows], [rows]
        for name, shape, attr in zip(_WEIGHTS, shapes, attrs):
            is_bias = len(shape) == 1
            attr = ParamAttr(initializer=Constant(not is_bias), trainable=False) if attr is False else attr
            setattr(self, name, self.create_parameter(shape, attr, None, is_bias, fill))
        if proj_size:
            self.weight_ho = self.create_parameter([hidden_size, proj_size], attrs[1], default_initializer=fill)

    @property
    def state_shape(self) -> Any:
        return (self.hidden_size,)

    def _weights(self) -> list[Tensor]:
        return [self.weight_ih, self.weight_hh, self.bias_ih, self.bias_hh]

    def forward(self, inputs: Tensor, states: Any = None) -> tuple[Tensor, Any]:
        states = self.get_initial_states(inputs, dtype=inputs.dtype) if states is None else states
        (hidden,) = call("_rnn_step", inputs, [states], self._weights(), mode=self._mode)
        return hidden, hidden

    def extra_repr(self) -> str:
        return self._describe(self.input_size, self.hidden_size)


class SimpleRNNCell(_Cell):
    """`h = activation(x @ weight_ih.T + bias_ih + h @ weight_hh.T + bias_hh)`, with tanh or relu."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        activation: str = "tanh",
        weight_ih_attr: Any = None,
        weight_hh_attr: Any = None,
        bias_ih_attr: Any = None,
        bias_hh_attr: Any = None,
        name: str | None = None,
    ) -> None:
        if activation not in ("tanh", "relu"):
            raise InvalidArgument(f"activation must be tanh or relu, got {activation!r}")
        attrs = weight_ih_attr, weight_hh_attr, bias_ih_attr, bias_hh_attr
        super().__init__(f"RNN_{activation.upper()}", input_size, hidden_size, attrs)
        self.activation = activation


class GRUCell(_Cell):
    """A gated recurrent unit. Its weights stack the reset gate, the update gate and the candidate.

    A call takes inputs [batch, input_size] and a state [batch, hidden_size], by default zeros, and gives (h, h).
    """

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        weight_ih_attr: Any = None,
        weight_hh_attr: Any = None,
        bias_ih_attr: Any = None,
        bias_hh_attr: Any = None,
        name: str | None = None,
    ) -> None:
        super().__init__("GRU", input_size, hidden_size, (weight_ih_attr, weight_hh_attr, bias_ih_attr, bias_hh_attr))


class LSTMCell(_Cell):
    """Its states are (h, c). Its weights stack the input gate, the forget gate, the candidate and the output gate.

    A call takes inputs [batch, input_size] and states of [batch, hidden_size], by default zeros, and gives (h, (h, c)).
    """

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        weight_ih_attr: Any = None,
        weight_hh_attr: Any = None,
        bias_ih_attr: Any = None,
        bias_hh_attr: Any = None,
        proj_size: int = 0,
        name: str | None = None,
    ) -> None:
        attrs = weight_ih_attr, weight_hh_attr, bias_ih_attr, bias_hh_attr
        super().__init__("LSTM", input_size, hidden_size, attrs, proj_size)

    @property
    def state_shape(self) -> Any:
        return (self.proj_size or self.hidden_size,), (self.hidden_size,)

    def forward(self, inputs: Tensor, states: Any = None) -> tuple[Tensor, Any]:
        states = self.get_initial_states(inputs, dtype=inputs.dtype) if states is None else states
        hidden, memory = call("_rnn_step", inputs, states, self._weights(), mode="LSTM")
        hidden = hidden @ self.weight_ho if self.proj_size else hidden
        return hidden, (hidden, memory)


class RNN(Layer):
    """Runs any cell step by step. Past its `sequence_length`, a sample's states stay as they are.

    Inputs are [batch, time, ...], or [time, batch, ...] if `time_major`. Returns the outputs so stacked, and the last
    states.
    """

    def __init__(self, cell: Any, is_reverse: bool = False, time_major: bool = False) -> None:
        super().__init__()
        self.cell, self.is_reverse, self.time_major = cell, is_reverse, time_major

    def forward(
        self, inputs: Any, initial_states: Any = None, sequence_length: Tensor | None = None, **kwargs: Any
    ) -> tuple[Any, Any]:
        return _unroll(self.cell, inputs, initial_states, sequence_length, self.time_major, self.is_reverse, kwargs)


class BiRNN(Layer):
    """Runs one cell forwards and another backwards, and joins their outputs."""

    def __init__(self, cell_fw: Any, cell_bw: Any, time_major: bool = False) -> None:
        super().__init__()
        if cell_fw.input_size != cell_bw.input_size:
            raise InvalidArgument(f"the cells' input sizes differ: {cell_fw.input_size} and {cell_bw.input_size}")
        self.cell_fw, self.cell_bw, self.time_major = cell_fw, cell_bw, time_major

    def forward(
        self, inputs: Any, initial_states: Any = None, sequence_length: Tensor | None = None, **kwargs: Any
    ) -> tuple[Any, Any]:
        first, last = (None, None) if initial_states is None else initial_states
        ahead, first = _unroll(self.cell_fw, inputs, first, sequence_length, self.time_major, False, kwargs)
        behind, last = _unroll(self.cell_bw, inputs, last, sequence_length, self.time_major, True, kwargs)
        return _map_nested(lambda *both: call("concat", both, axis=-1), ahead, behind), (first, last)


def _unroll(
    cell: Any, inputs: Any, states: Any, lengths: Tensor | None, time_major: bool, reverse: bool, kwargs: Any
) -> Any:
    axis = 0 if time_major else 1
    if states is None:
        states = cell.get_initial_states(
            inputs, dtype=_first_tensor(inputs).dtype if isinstance(cell, _Cell) else None, batch_dim_idx=1 - axis
        )

    def advance(step: Any, x: Any, states: Any) -> tuple[Any, Any]:
        output, fresh = cell(x, states, **kwargs)
        return output, fresh if lengths is None else _map_nested(partial(_where_live, lengths > step), fresh, states)

    def turn(number: Tensor, states: Any) -> tuple[Any, Any]:
        step = last - number if reverse else number
        return advance(step, _map_nested(lambda x: x.gather(step.reshape([1]), axis).squeeze(axis), inputs), states)

    count, outputs = _first_tensor(inputs)._shape[axis], []
    if is_open(count):
        last = as_index(count) - 1
        stacked, states = scan(turn, last + 1, states, axis)
        return _map_nested(lambda x: x.flip(axis), stacked) if reverse else stacked, states
    steps = _map_nested(lambda x: deque(call("unstack", x, axis=axis)), inputs)
    for step in reversed(range(count)) if reverse else range(count):
        output, states = advance(step, _map_nested(deque.pop if reverse else deque.popleft, steps), states)
        outputs.append(output)
    return _map_nested(lambda *each: call("stack", each, axis=axis), *outputs[:: -1 if reverse else 1]), states


def _where_live(live: Tensor, new: Tensor, old: Tensor) -> Tensor:
    return call("where", call("reshape", live, shape=(-1,) + (1,) * (new.ndim - 1)), new, old)


class RNNBase(LayerList):
    """A stack of cells, in one direction or both. States are [layers * directions, batch, size]."""

    def __init__(
        self,
        new_cell: Callable[[int], _Cell],
        input_size: int,
        num_layers: int,
        direction: str,
        time_major: bool,
        dropout: float,
    ) -> None:
        super().__init__()
        if direction not in ("forward", "bidirect", "bidirectional"):
            raise InvalidArgument(f"direction must be forward, bidirect or bidirectional; got {direction!r}")
        self.input_size, self.num_layers, self.time_major, self.dropout = input_size, num_layers, time_major, dropout
        self.num_directions = 1 if direction == "forward" else 2
        for depth in range(num_layers):
            cells = [new_cell(input_size) for _ in range(self.num_directions)]
            self.append(BiRNN(cells[0], cells[1], time_major) if cells[1:] else RNN(cells[0], False, time_major))
            for cell, suffix in zip(cells, ("", "_reverse")):
                for name in _WEIGHTS:  # Checkpoints list each weight under this name too.
                    if getattr(cell, name).trainable or name.startswith("weight"):
                        setattr(self, f"{name}_l{depth}{suffix}", getattr(cell, name))
            input_size = (cell.proj_size or cell.hidden_size) * self.num_directions
        self.mode, self.hidden_size, self.proj_size = cell._mode, cell.hidden_size, cell.proj_size

    def flatten_parameters(self) -> None:
        """A hint for cuDNN's memory layout, which does nothing here."""

    def forward(
        self, inputs: Tensor, initial_states: Any = None, sequence_length: Tensor | None = None
    ) -> tuple[Tensor, Any]:
        if inputs.ndim != 3:
            raise InvalidArgument(f"the input must have 3 dimensions, got shape {list(inputs._shape)}")
        x = inputs if self.time_major else call("transpose", inputs, perm=(1, 0, 2))
        cells = [cell for layer in self for cell in layer._sub_layers.values()]
        if initial_states is None:
            sizes = [self.proj_size or self.hidden_size, self.hidden_size][: 1 + (self.mode == "LSTM")]
            initial_states = [T.zeros([len(cells), x._shape[1], size], x.dtype) for size in sizes]
        states = [initial_states] if isinstance(initial_states, Tensor) else list(initial_states)
        if self.proj_size or (self.training and self.dropout):
            width, finals = self.num_directions, []
            for first in range(0, len(cells), width):
                x = F.dropout(x, self.dropout if first else 0, training=self.training)
                part = slice(first, first + width)
                x, final = self._sweep(x, cells[part], [state[part] for state in states], sequence_length)
                finals.append(final)
            states = [call("concat", each, axis=0) for each in zip(*finals)]
        else:
            x, states = self._sweep(x, cells, states, sequence_length)
        outputs = x if self.time_major else call("transpose", x, perm=(1, 0, 2))
        return outputs, tuple(states) if self.mode == "LSTM" else states[0]

    def _sweep(self, x: Tensor, cells: list[_Cell], states: list[Tensor], lengths: Tensor | None) -> Any:
        if self.proj_size:  # The kernel has no projection, so one layer's cells run step by step.
            starts = [tuple(state[k] for state in states) for k in range(len(cells))]
            outputs, finals = zip(
                *[_unroll(cell, x, starts[k], lengths, True, k == 1, {}) for k, cell in enumerate(cells)]
            )
            return call("concat", outputs, axis=-1), [call("stack", each, axis=0) for each in zip(*finals)]
        each_cell = [cell._weights() for cell in cells]
        weights = [w for own in each_cell for w in own[:2]] + [w for own in each_cell for w in own[2:]]
        x, _, states, _ = call(
            "rnn",
            x,
            states,
            weights,
            lengths,
            is_bidirec=self.num_directions == 2,
            input_size=x._shape[2],
            hidden_size=self.hidden_size,
            num_layers=len(cells) // self.num_directions,
            mode=self.mode,
        )
        return x, states

    def extra_repr(self) -> str:
        usual = {"num_layers": 1, "time_major": False, "dropout": 0}
        unusual = {key: getattr(self, key) for key, value in usual.items() if getattr(self, key) != value}
        return self._describe(self.input_size, self.hidden_size, **unusual)


class SimpleRNN(RNNBase):
    """Layers of `SimpleRNNCell`. Returns the outputs and the last states, with the shapes and options of `LSTM`."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        direction: str = "forward",
        time_major: bool = False,
        dropout: float = 0.0,
        activation: str = "tanh",
        weight_ih_attr: Any = None,
        weight_hh_attr: Any = None,
        bias_ih_attr: Any = None,
        bias_hh_attr: Any = None,
        name: str | None = None,
    ) -> None:
        attrs = weight_ih_attr, weight_hh_attr, bias_ih_attr, bias_hh_attr
        super().__init__(
            lambda size: SimpleRNNCell(size, hidden_size, activation, *attrs),
            input_size,
            num_layers,
            direction,
            time_major,
            dropout,
        )
        self.activation = activation


class GRU(RNNBase):
    """Layers of `GRUCell`. Returns the outputs and the last states, with the shapes and options of `LSTM`.

    >>> outputs, h = nn.GRU(4, 8)(paddle.ones([2, 5, 4]))
    >>> outputs.shape, h.shape
    (paddle.Size([2, 5, 8]), paddle.Size([1, 2, 8]))
    """

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        direction: str = "forward",
        time_major: bool = False,
        dropout: float = 0.0,
        weight_ih_attr: Any = None,
        weight_hh_attr: Any = None,
        bias_ih_attr: Any = None,
        bias_hh_attr: Any = None,
        name: str | None = None,
    ) -> None:
        attrs = weight_ih_attr, weight_hh_attr, bias_ih_attr, bias_hh_attr
        super().__init__(
            lambda size: GRUCell(size, hidden_size, *attrs), input_size, num_layers, direction, time_major, dropout
        )


class LSTM(RNNBase):
    """Layers of `LSTMCell`. Returns the outputs and the last (h, c).

    Inputs are [batch, time, input_size] and outputs [batch, time, directions * hidden_size], with time first if
    `time_major`. States are [layers * directions, batch, hidden_size]. `direction` is "forward" or "bidirect", and
    `dropout` applies between layers. A call's `sequence_length` [batch] says where each sample's padding starts.

    >>> outputs, (h, c) = nn.LSTM(4, 8, num_layers=3, direction="bidirect")(paddle.ones([2, 5, 4]))
    >>> outputs.shape, h.shape
    (paddle.Size([2, 5, 16]), paddle.Size([6, 2, 8]))
    """

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        direction: str = "forward",
        time_major: bool = False,
        dropout: float = 0.0,
        weight_ih_attr: Any = None,
        weight_hh_attr: Any = None,
        bias_ih_attr: Any = None,
        bias_hh_attr: Any = None,
        proj_size: int = 0,
        name: str | None = None,
    ) -> None:
        attrs = weight_ih_attr, weight_hh_attr, bias_ih_attr, bias_hh_attr
        super().__init__(
            lambda size: LSTMCell(size, hidden_size, *attrs, proj_size),
            input_size,
            num_layers,
            direction,
            time_major,
            dropout,
        )
