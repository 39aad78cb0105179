"""What all optimizers share: groups, learning rates, clipping, decay, and state under Paddle's keys."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from paddlejax.core.errors import InvalidArgument, InvalidType, PreconditionNotMet
from paddlejax.core.graph import TensorType
from paddlejax.eager import recording, tape
from paddlejax.eager.dispatch import call
from paddlejax.eager.graph_mode import in_static_mode, is_symbolic, persist, require_dynamic
from paddlejax.eager.modes import casting, modes, no_grad
from paddlejax.eager.recording import Cell
from paddlejax.eager.tensor import Tensor, from_array, from_number, wrap
from paddlejax.optimizer.lr import LRScheduler
from paddlejax.regularizer import L1Decay, L2Decay, WeightDecayRegularizer
from paddlejax.utils import unique_name

Rate = float | LRScheduler
Parameters = Iterable[Tensor] | Iterable[dict[str, Any]] | None
Decay = float | WeightDecayRegularizer | None
Pairs = Sequence[tuple[Tensor, Tensor]]

_FLOAT32 = np.dtype("float32")


class _Memo(dict[Any, Any]):
    """`memo[a, b]` is `function(a, b)`. One is made at each step, for which `functools.cache` is too slow."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    def __missing__(self, key: Any) -> Any:
        return self.setdefault(key, self._function(*key))


class Optimizer:
    """The base of the optimizers.

    `parameters` may be groups: dicts with `params`, and their own values for any hyperparameter. A group's
    `learning_rate` multiplies the optimizer's.
    """

    _rule: ClassVar[str]  # The op that updates one parameter.
    _power_count: ClassVar[int] = 0  # The last accumulators that are powers of its betas. They stay on the host.
    _hyperparameters: ClassVar[tuple[str, ...]] = ()  # Its settings after the rate. `beta1` is kept as `_beta1`.
    _shard_fn: Any = None
    _skip: Tensor | None = None  # While a GradScaler steps it, whether this step must change nothing.

    def __init__(
        self,
        learning_rate: Rate,
        parameters: Parameters = None,
        weight_decay: Decay = None,
        grad_clip: Any = None,
        name: str | None = None,
    ) -> None:
        if parameters is None and not in_static_mode():
            raise AttributeError("an optimizer needs `parameters` in dygraph mode")
        if isinstance(parameters, (Tensor, dict)):
            raise InvalidType(f"parameters must be a list of Tensors or of dicts, got a {type(parameters).__name__}")
        if not isinstance(learning_rate, (float, LRScheduler)) and not is_symbolic(learning_rate):
            raise InvalidType(f"learning_rate must be a float or an LRScheduler, got {type(learning_rate).__name__}")
        if grad_clip is not None and not hasattr(grad_clip, "_dygraph_clip"):
            raise InvalidType(f"grad_clip must be one of the nn.ClipGradBy classes, got {type(grad_clip).__name__}")
        self._learning_rate, self._grad_clip, self._name = learning_rate, grad_clip, name
        self.regularization = _regularizer(weight_decay)
        self._multi_precision = False
        self._parameter_list: list[Any] = list(parameters or ())
        self._param_groups: list[Any] = self._parameter_list
        self._accumulators: dict[str, dict[str, Tensor]] = defaultdict(dict)  # By kind, then by parameter name.
        self._master_weights: dict[str, Tensor] = {}
        self._states: dict[int, list[Tensor]] = {}
        self._loaded: dict[str, Any] = {}  # State for parameters that have not been updated yet.
        if self._parameter_list and isinstance(self._parameter_list[0], dict):
            self._param_groups = []
            for group in self._parameter_list:
                self._add_param_group(dict(group))

    def _add_param_group(self, group: dict[str, Any]) -> None:
        if isinstance(group["params"], set):
            raise InvalidType("a group's params must be in a fixed order, so not in a set")
        group["params"] = [group["params"]] if isinstance(group["params"], Tensor) else list(group["params"])
        if not {id(each) for each in self._parameters()}.isdisjoint(map(id, group["params"])):
            raise InvalidArgument("a parameter appears in more than one group")
        for parameter in group["params"]:  # As in Paddle, a group overrides what its parameters' ParamAttr said.
            parameter.optimize_attr = {"learning_rate": group.get("learning_rate", 1.0)}
            self._adopt(parameter, group)
        self._param_groups.append(group)

    def _adopt(self, parameter: Any, group: Mapping[str, Any]) -> None:
        parameter.regularizer = _regularizer(group["weight_decay"]) if "weight_decay" in group else self.regularization

    def _groups(self) -> list[dict[str, Any]]:
        grouped = self._param_groups and isinstance(self._param_groups[0], dict)
        return self._param_groups if grouped else [{"params": self._param_groups}]

    def _parameters(self) -> list[Tensor]:
        return [parameter for group in self._groups() for parameter in group["params"]]

    def get_lr(self) -> float:
        """The learning rate that the next step will use."""
        return float(self._learning_rate() if isinstance(self._learning_rate, LRScheduler) else self._learning_rate)

    def set_lr(self, value: float) -> None:
        """Change a learning rate that no scheduler drives."""
        if not isinstance(value, (int, float)):
            raise InvalidType(f"the learning rate must be a number, got {type(value).__name__}")
        if isinstance(self._learning_rate, LRScheduler):
            raise PreconditionNotMet("set_lr cannot override a scheduler; use set_lr_scheduler")
        self._learning_rate = float(value)

    def set_lr_scheduler(self, scheduler: LRScheduler) -> None:
        """Take the learning rate from `scheduler` from now on."""
        if not isinstance(scheduler, LRScheduler):
            raise InvalidType(f"expected an LRScheduler, got {type(scheduler).__name__}")
        self._learning_rate = scheduler

    def clear_grad(self, set_to_zero: bool = True) -> None:
        """Set the parameters' gradients to zero, or drop them."""
        for parameter in self._parameters():
            if not parameter.stop_gradient:
                tape.clear_gradient(parameter, set_to_zero)

    zero_grad = clear_gradients = clear_grad

    def step(self) -> None:
        """Update each parameter that has a gradient."""
        require_dynamic("an optimizer's step")
        for group in self._groups():
            self._update(_with_gradients(group["params"]), group)
        recording.flush()

    def minimize(
        self, loss: Tensor, startup_program: Any = None, parameters: Any = None, no_grad_set: Any = None
    ) -> tuple[Any, Pairs]:
        """Add the gradients and the update to `loss`'s program. In dygraph mode, `step` after `loss.backward()`."""
        if in_static_mode():
            pairs = self.backward(loss, startup_program, parameters, no_grad_set)
            with modes.builder.top.home(loss).guard(startup_program):
                self.apply_gradients(pairs)
            return [], pairs
        require_dynamic("minimize")
        if startup_program is not None:
            raise InvalidArgument("minimize takes a startup_program only in static mode")
        chosen = set(map(id, self._parameters() if parameters is None else parameters))
        skipped = {getattr(each, "name", each) for each in no_grad_set or ()}
        updated: list[tuple[Tensor, Tensor]] = []
        for group in self._groups():
            pairs = _with_gradients(p for p in group["params"] if id(p) in chosen and p.name not in skipped)
            self._update(pairs, group)
            updated += pairs
        recording.flush()
        return None, updated

    def backward(
        self, loss: Tensor, startup_program: Any = None, parameters: Any = None, no_grad_set: Any = None
    ) -> Pairs:
        """The first half of `minimize`: each parameter with its gradient. Nothing needs `startup_program` yet."""
        parameters = (self._parameters() or None) if parameters is None else parameters
        if not in_static_mode():
            skipped = {getattr(each, "name", each) for each in no_grad_set or ()}
            return _with_gradients(each for each in parameters if each.name not in skipped)
        with (block := modes.builder.top.home(loss)).guard(startup_program):
            return block.backward(loss, parameters, no_grad_set)

    def apply_gradients(self, params_grads: Pairs) -> None:
        """Update these parameters with these gradients."""
        groups = self._groups()
        homes = {id(parameter): group for group in groups for parameter in group["params"]}
        for group in [*groups, None]:
            if pairs := [pair for pair in params_grads if homes.get(id(pair[0])) is group]:
                self._update(pairs, group or {})
        recording.flush()

    def _update(self, pairs: Pairs, group: Mapping[str, Any]) -> None:
        # One operand for each hyperparameter, however many parameters use it. Its role is part of the key, since
        # merging numbers that happen to be equal would change the recording from step to step.
        number, rate = _Memo(lambda value, dtype, role: from_number(value, dtype)), _Memo(self._rate)
        skip = self._skip
        powers_on_device = skip is not None or in_static_mode()
        shared = [self._setting(name, group) for name in self._hyperparameters]
        betas = shared[: self._power_count]

        @_Memo
        def settings(dtype: np.dtype, factor: float, *own: float) -> list[Tensor]:
            return [rate[factor, dtype], *[number[v, dtype, role] for role, v in enumerate([*shared, *own])]]

        @_Memo
        def advance(dtype: np.dtype, *powers: Cell) -> tuple[tuple[float, ...], list[Cell]]:
            """Parameters that have taken as many steps come to share the cells of their powers."""
            values = tuple([each.numpy().item() for each in powers])
            return values, raised[dtype, *values]

        raised = _Memo(lambda dtype, *values: [Cell.of(np.array([v * beta], dtype)) for v, beta in zip(values, betas)])
        with no_grad(), casting(None), recording.updating():
            for parameter, grad in self._prepared(pairs, group, number):
                master = self._master(parameter)
                state, dtype = self._states.get(id(parameter)), master._cell.type[1]
                state = state or self._new_state(parameter, master, group)
                factor, arrays = self._rate_factor(parameter), state[: len(state) - len(betas)]
                own, powers = self._extra_settings(parameter, group), state[len(arrays) :]
                if powers_on_device:
                    operands = settings[dtype, factor, *own] + [call("reshape", each, shape=()) for each in powers]
                    following = [call("scale", each, scale=beta)._cell for each, beta in zip(powers, betas)]
                else:
                    values, following = advance[dtype, *map(Tensor._value, powers)]
                    operands = settings[dtype, factor, *own, *values]
                grad = grad if grad._cell.type[1] == dtype else call("cast", grad, dtype=dtype)
                results = call(self._rule, master, grad, arrays, operands, **self._attributes(parameter, group))
                for target, cell in zip([master, *state], [each._cell for each in results] + following):
                    target._store(cell if skip is None else call("where", skip, target, wrap(cell))._cell)
                if master is not parameter:
                    parameter._store(call("cast", master, dtype=parameter._dtype)._cell)

    def _rate(self, factor: float, dtype: np.dtype) -> Tensor:
        if isinstance(self._learning_rate, Tensor):
            return call("cast", call("reshape", self._learning_rate * factor, shape=()), dtype=dtype)
        if in_static_mode():  # Each run asks again.
            return modes.builder.source(lambda: [self._rate(factor, dtype)], TensorType(dtype, ()))[0]
        return from_number(self.get_lr() * factor, dtype)

    def _prepared(self, pairs: Pairs, group: Mapping[str, Any], number: Any) -> Iterable[tuple[Tensor, Tensor]]:
        """The pairs with clipping and then weight decay applied."""
        clip = group.get("grad_clip", self._grad_clip)
        for parameter, grad in clip(pairs) if clip else pairs:
            grad = self._rescaled(grad, group)
            if decay := getattr(parameter, "regularizer", None) or self.regularization:
                coefficient = number[float(decay._coeff), grad._dtype, "decay"]
                grad = call("_add_decay", grad, parameter, coefficient, l1=isinstance(decay, L1Decay))
            yield parameter, grad

    def _setting(self, name: str, group: Mapping[str, Any]) -> float:
        return float(group.get(name, getattr(self, f"_{name}")))

    def _rescaled(self, grad: Tensor, group: Mapping[str, Any]) -> Tensor:
        return grad

    def _rate_factor(self, parameter: Tensor) -> float:
        return getattr(parameter, "optimize_attr", {}).get("learning_rate", 1.0)

    def _extra_settings(self, parameter: Tensor, group: Mapping[str, Any]) -> Sequence[float]:
        """The rule's settings that differ between parameters."""
        return ()

    def _attributes(self, parameter: Tensor, group: Mapping[str, Any]) -> dict[str, Any]:
        """The rule's switches."""
        return {}

    def _initial_state(self, shape: tuple[int, ...], group: Mapping[str, Any]) -> dict[str, Any]:
        """By name, what each accumulator starts as: a number to fill the parameter's shape with, or an array."""
        return {}

    def _master(self, parameter: Tensor) -> Tensor:
        """The float32 copy that stands in for a half-precision parameter, or else the parameter."""
        if not self._multi_precision or parameter._dtype.itemsize != 2:
            return parameter
        if parameter.name not in self._master_weights:
            master = self._master_weights[parameter.name] = wrap(call("cast", parameter, dtype=_FLOAT32)._cell)
            master.name = unique_name.generate(f"{parameter.name}_fp32_master")
            self._lay_out(master, "master_weight", parameter)
            persist(master, lambda read: call("cast", read(parameter), dtype=_FLOAT32))
            if (saved := self._loaded.get("master_weights", {}).get(parameter.name)) is not None:
                _restore(master, saved)
        return self._master_weights[parameter.name]

    def _lay_out(self, state: Tensor, kind: str, parameter: Tensor) -> None:
        """The state of a sharded parameter is sharded likewise, or as `shard_optimizer` was told."""
        if parameter._layout is not None and state._shape == parameter._shape and not kind.endswith("pow_acc"):
            state._layout = parameter._layout
            if self._shard_fn is not None:
                state._layout = self._shard_fn(f"{parameter.name}_{kind}", parameter, state)._layout
            state._store(state._cell)

    def _new_state(self, parameter: Tensor, master: Tensor, group: Mapping[str, Any]) -> list[Tensor]:
        state = []
        for kind, start in self._initial_state(master._shape, group).items():
            array = np.broadcast_to(start, master._shape) if isinstance(start, float) else start
            state.append(tensor := from_array(array.astype(master._dtype if array.dtype.kind == "f" else array.dtype)))
            tensor.name = unique_name.generate(f"{master.name}_{self._name + '_' if self._name else ''}{kind}")
            persist(tensor, lambda read, start=tensor._cell.data: from_array(start))  # type: ignore[misc]
            if self._loaded.keys() - {"master_weights"}:
                if tensor.name not in self._loaded:
                    raise AssertionError(f"the loaded optimizer state has no {tensor.name}")
                _restore(tensor, self._loaded[tensor.name])
            self._lay_out(tensor, kind, parameter)
            self._accumulators[kind][master.name] = tensor
        self._states[id(parameter)] = state
        return state

    def state_dict(self) -> dict[str, Any]:
        """The accumulators by name, with the master weights and the scheduler's state if there are any."""
        state = self._loaded | {each.name: each for kind in self._accumulators.values() for each in kind.values()}
        if self._master_weights:
            state["master_weights"] = self._loaded.get("master_weights", {}) | self._master_weights
        if isinstance(self._learning_rate, LRScheduler):
            state["LR_Scheduler"] = self._learning_rate.state_dict()
        return state

    def set_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Resume from `state_dict`, whose keys hold the parameters' generated names."""
        if isinstance(self._learning_rate, LRScheduler):
            if "LR_Scheduler" not in state_dict:
                raise AssertionError("this optimizer has a scheduler, but the state has no LR_Scheduler")
            self._learning_rate.set_state_dict(state_dict["LR_Scheduler"])
        loaded = {key: _snapshot(value) for key, value in state_dict.items() if key != "LR_Scheduler"}
        for tensor in (each for kind in self._accumulators.values() for each in kind.values()):
            if tensor.name not in loaded:
                raise AssertionError(f"the optimizer state has no {tensor.name}")
            _restore(tensor, loaded[tensor.name])
        for name, saved in loaded.get("master_weights", {}).items():
            if name in self._master_weights:
                _restore(self._master_weights[name], saved)
        self._loaded = loaded

    load_state_dict = set_state_dict


def _regularizer(decay: Decay) -> WeightDecayRegularizer | None:
    if isinstance(decay, (int, float)):
        return L2Decay(decay)
    if decay is not None and not isinstance(decay, WeightDecayRegularizer):
        raise InvalidType(f"weight_decay must be a number, an L1Decay or an L2Decay, got {type(decay).__name__}")
    return decay


def _with_gradients(parameters: Iterable[Tensor]) -> Pairs:
    return [(each, each._grad) for each in parameters if each._grad is not None and not each.stop_gradient]


def _snapshot(value: Any) -> Any:
    """A tensor that keeps the value of now, while its source goes on training."""
    if isinstance(value, Mapping):
        return {key: _snapshot(each) for key, each in value.items()}
    return wrap(value._value()) if isinstance(value, Tensor) else from_array(np.array(value))


def _restore(tensor: Tensor, saved: Tensor) -> None:
    if saved._shape != tensor._shape and not (np.prod(saved._shape) == np.prod(tensor._shape) == 1):
        raise InvalidArgument(f"{tensor.name} has shape {list(tensor._shape)}, but the state has {list(saved._shape)}")
    tensor._store(call("cast", call("reshape", saved, shape=tensor._shape), dtype=tensor._dtype)._cell)
