"""What an optimizer keeps between steps: accumulators and master weights, under Paddle's names and keys."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from paddlejax._core import unique_name
from paddlejax._core.errors import InvalidArgument, NotFound
from paddlejax._eager.dispatch import call
from paddlejax._eager.dtypes import numpy_dtype
from paddlejax._eager.graph_mode import persist
from paddlejax._eager.tensor import Tensor, from_array, wrap

# What an accumulator starts as: a number for each element of the parameter, or a number, a shape and perhaps a dtype.
Start = float | tuple[float, Sequence[int]] | tuple[float, Sequence[int], str]

_FLOAT32 = np.dtype("float32")


class Stateful:
    """The part of `Optimizer` that holds its state. Subclasses written for Paddle call and override these methods."""

    _shard_fn: Any = None

    def __init__(self, name: str | None) -> None:
        self._name, self._multi_precision = name, False
        self._accumulators: dict[str, dict[str, Tensor]] = defaultdict(dict)  # By kind, then by parameter name.
        self._master_weights: dict[str, Tensor] = {}
        self._already_create_accumulator: set[str] = set()  # For subclasses to keep.
        self._states: dict[Tensor, list[Tensor]] = {}  # Each parameter's accumulators, in the order of its rule.
        self._owners: dict[str, Tensor] = {}  # The parameters and master weights whose names are keys above.
        self._loaded: dict[str, Any] = {}  # State for parameters that have not been updated yet.

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_names": [(each, each.name) for each in self._tensors()]}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A deep copy renames tensors. The state keeps its names, and follows the parameters to their new ones."""
        for tensor, name in state.pop("_names", ()):
            tensor.name = name
        vars(self).update({"_owners": {}, **state})
        renamed = {name: each.name for name, each in self._owners.items() if each.name != name}
        for table in self._owners, self._master_weights, *self._accumulators.values():
            table.update({renamed[name]: table.pop(name) for name in list(table) if name in renamed})

    def _tensors(self) -> list[Tensor]:
        return [each for table in (self._master_weights, *self._accumulators.values()) for each in table.values()]

    def _initial_state(self, shape: tuple[int, ...]) -> dict[str, Start]:
        """The rule's accumulators, by kind."""
        return {}

    def _new_state(self, parameter: Tensor) -> list[Tensor]:
        master, state = self._master(parameter), []
        if (namesake := self._owners.get(master.name)) is not master and namesake in self._states:
            for table in self._accumulators.values():  # Two parameters of one name must not share their state.
                table.pop(master.name, None)
        starts = self._initial_state(master._shape)
        # As in Paddle, the state of Adam and its kin is never in half precision.
        is_widened = master._dtype.itemsize < 4 and any("pow" in kind for kind in starts)
        for kind, start in starts.items():
            fill: Any
            fill, shape, dtype = (*start, None)[:3] if isinstance(start, tuple) else (start, None, None)
            state.append(self._add_accumulator(kind, master, dtype or ("float32" if is_widened else None), fill, shape))
        self._states[parameter] = state
        return state

    def _add_accumulator(
        self,
        name: str,
        param: Tensor,
        dtype: object = None,
        fill_value: float = 0.0,
        shape: Sequence[int] | None = None,
        type: object = None,
        device: object = None,
    ) -> Tensor:
        """The parameter's state of this kind, made if it has none. `type` and `device` are hints, and unused."""
        table = self._accumulators[kind := self._kind(name)]
        if param.name not in table:
            dtype = param._dtype if dtype is None else numpy_dtype(dtype)
            sizes, fill = param._shape if shape is None else shape, np.full((), float(fill_value), dtype)
            is_sharded = param._layout is not None and shape is None  # Then no host is to hold all of it.
            start = np.broadcast_to(fill, sizes) if is_sharded else np.full(sizes, fill)
            tensor = from_array(start)
            tensor.name = unique_name.generate(f"{param.name}_{kind}")
            persist(tensor, lambda read: from_array(start))
            if self._loaded.keys() - {"master_weights"}:
                if tensor.name not in self._loaded:
                    raise _missing(tensor.name, self._loaded)
                _restore(tensor, self._loaded[tensor.name])
            self._lay_out(tensor, name, param)
            table[param.name], self._owners[param.name] = tensor, param
        return table[param.name]

    def _get_accumulator(self, name: str, param: Tensor) -> Tensor:
        if (tensor := self._accumulators.get(self._kind(name), {}).get(param.name)) is None:
            raise NotFound(f"{param.name} has no accumulator {name}; add it in _create_accumulators")
        return tensor

    def _get_accumulator_master(self, name: str, param: Tensor) -> Tensor:
        return self._get_accumulator(name, self._master(param))

    def _kind(self, name: str) -> str:
        return f"{self._name}_{name}" if self._name else name

    def _is_dtype_fp16_or_bf16(self, dtype: object) -> bool:
        return numpy_dtype(dtype).name in ("float16", "bfloat16")

    def _master(self, parameter: Tensor) -> Tensor:
        """The float32 copy that stands in for a half-precision parameter, or else the parameter."""
        is_half = self._multi_precision and parameter._dtype.itemsize == 2
        return self._create_master_weight(parameter) if is_half else parameter

    def _create_master_weight(self, param: Tensor) -> Tensor:
        if param.name not in self._master_weights:
            master = self._master_weights[param.name] = wrap(call("cast", param, dtype=_FLOAT32)._lazy)
            master.name, self._owners[param.name] = unique_name.generate(f"{param.name}_fp32_master"), param
            self._lay_out(master, "master_weight", param)
            persist(master, lambda read: call("cast", read(param), dtype=_FLOAT32))
            if (saved := self._loaded.get("master_weights", {}).get(param.name)) is not None:
                _restore(master, saved)
        return self._master_weights[param.name]

    def _lay_out(self, state: Tensor, kind: str, owner: Tensor) -> None:
        """The state of a sharded parameter is sharded likewise, or as `shard_optimizer` was told."""
        parameter = next((self._owners[name] for name, each in self._master_weights.items() if each is owner), owner)
        if parameter._layout is not None and state._shape == parameter._shape and not kind.endswith("pow_acc"):
            state._layout = parameter._layout
            if self._shard_fn is not None:
                state._layout = self._shard_fn(f"{parameter.name}_{kind}", parameter, state)._layout
            state._store(state._lazy)

    def state_dict(self) -> dict[str, Any]:
        """The accumulators by name, with the master weights if there are any."""
        state = self._loaded | {each.name: each for kind in self._accumulators.values() for each in kind.values()}
        if self._master_weights:
            state["master_weights"] = self._loaded.get("master_weights", {}) | self._master_weights
        return state

    def set_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Resume from `state_dict`, whose keys hold the parameters' generated names."""
        loaded = _snapshot(state_dict)
        for tensor in (each for kind in self._accumulators.values() for each in kind.values()):
            if tensor.name not in loaded:
                raise _missing(tensor.name, loaded)
            _restore(tensor, loaded[tensor.name])
        for name, saved in loaded.get("master_weights", {}).items():
            if name in self._master_weights:
                _restore(self._master_weights[name], saved)
        self._loaded = loaded


def _missing(name: str, loaded: Mapping[str, object]) -> AssertionError:
    keys = [key for key in loaded if key != "master_weights"]
    return AssertionError(
        f"the loaded optimizer state has no {name}; its first keys are {keys[:2]}. They hold generated names, which "
        "count up whenever a model or an optimizer is built again, as when a cell is run twice. To get the same names "
        "each time, call paddle.utils.unique_name.switch() just before building both, in the run that saves and in "
        "the one that loads"
    )


def _snapshot(value: Any) -> Any:
    """A tensor that keeps the value of now, while its source goes on training."""
    if isinstance(value, Mapping):
        return {key: _snapshot(each) for key, each in value.items()}
    return wrap(value._value()) if isinstance(value, Tensor) else from_array(np.array(value))


def _restore(tensor: Tensor, saved: Tensor) -> None:
    if saved._shape != tensor._shape and not (np.prod(saved._shape) == np.prod(tensor._shape) == 1):
        raise InvalidArgument(f"{tensor.name} has shape {list(tensor._shape)}, but the state has {list(saved._shape)}")
    tensor._store(call("cast", call("reshape", saved, shape=tensor._shape), dtype=tensor._dtype)._lazy)
