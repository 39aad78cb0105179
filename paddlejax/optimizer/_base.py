"""What all optimizers share: groups, learning rates, and the stages of a step."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from paddlejax._builder.block import active_block
from paddlejax._core.errors import InvalidArgument, InvalidType, PreconditionNotMet, Unimplemented
from paddlejax._core.graph import TensorType
from paddlejax._eager import recording, rows, tape
from paddlejax._eager.dispatch import call
from paddlejax._eager.dtypes import float_dtype
from paddlejax._eager.graph_mode import in_static_mode, is_symbolic, require_dynamic
from paddlejax._eager.modes import casting, modes, no_grad
from paddlejax._eager.tensor import Tensor, from_number, wrap
from paddlejax.nn.clip import ClipGradBase
from paddlejax.optimizer._operands import Operands
from paddlejax.optimizer._state import Stateful
from paddlejax.optimizer.lr import LRScheduler
from paddlejax.regularizer import L1Decay, L2Decay, WeightDecayRegularizer
from paddlejax.static._program import current_block, default_main_program

Rate = float | LRScheduler
Parameters = Iterable[Tensor] | Iterable[dict[str, Any]] | None
Decay = float | WeightDecayRegularizer | None
Pair = tuple[Tensor, Tensor]
Pairs = Sequence[Pair]
Group = dict[str, Any]  # A group's settings, and under `params` whatever goes alone where there are no groups.

_STAGES = ("step", "_apply_optimize", "_create_optimization_pass", "_append_optimize_op", "_finish_update")


class Optimizer(Stateful):
    """The base of the optimizers. `learning_rate` is a float or an `LRScheduler`.

    `parameters` may be groups: dicts with `params`, and their own values for any hyperparameter. A group's
    `learning_rate` multiplies the optimizer's. A number as `weight_decay` is an `L2Decay`, and `grad_clip` is one of
    the `nn.ClipGradBy` classes. `multi_precision` keeps float32 copies of half-precision parameters.

    A step goes through Paddle's stages, any of which a subclass may override. `_apply_optimize` clips, and calls
    `append_regularization_ops` and `_create_optimization_pass`. That calls `_create_accumulators`, then
    `_append_optimize_op` for each parameter, and `_finish_update`.

    >>> net = nn.Linear(3, 1)
    >>> groups = [{"params": [net.weight]}, {"params": [net.bias], "learning_rate": 0.5}]
    >>> optimizer = paddle.optimizer.SGD(1.0, parameters=groups)
    >>> net(paddle.ones([1, 3])).sum().backward()
    >>> optimizer.step()
    >>> net.bias.tolist()
    [-0.5]
    """

    _rule: ClassVar[str] = ""  # The op that updates one parameter.
    _power_count: ClassVar[int] = 0  # The last accumulators that are powers of its betas. They stay on the host.
    _group_options: ClassVar[tuple[str, ...]] = ()  # The attributes that a group may set. `beta1` sets `_beta1`.
    _spares_other_rows = False  # A row gradient changes only its own rows.
    _skip: Tensor | None = None  # While a GradScaler steps it, whether this step must change nothing.
    _operands: Operands = None  # type: ignore[assignment]  # Set during an update.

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
        super().__init__(name)
        self._learning_rate, self._grad_clip = learning_rate, grad_clip
        self.regularization = _regularizer(weight_decay)
        self._parameter_list: list[Any] = list(parameters or ())
        self._param_groups: list[Any] = self._parameter_list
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
        if "_weight_decay" not in self._group_options:
            group.setdefault("weight_decay", self.regularization)
        group.setdefault("grad_clip", self._grad_clip)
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
        if self._operands:
            self._operands.rate.clear()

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

    clear_gradients = clear_grad

    def zero_grad(self, set_to_zero: bool = False, set_to_none: bool = True) -> None:
        """Drop the parameters' gradients, or set them to zero."""
        self.clear_grad(set_to_zero or not set_to_none)

    def step(self) -> None:
        """Update each parameter that has a gradient. The gradients stay, and add up, until `clear_grad`."""
        require_dynamic("an optimizer's step")
        with self._updating():
            for index, group in enumerate(self._groups()):
                pairs = self._in_group(_with_gradients(group["params"]), group)
                self._apply_optimize(loss=None, startup_program=None, params_grads=pairs, **_numbered(index))

    def minimize(
        self, loss: Tensor, startup_program: Any = None, parameters: Any = None, no_grad_set: Any = None
    ) -> tuple[Any, Pairs]:
        """Add the gradients and the update to `loss`'s program. In dygraph mode, `step` after `loss.backward()`."""
        if not (is_static := in_static_mode()):
            require_dynamic("minimize")
            if startup_program is not None:
                raise InvalidArgument("minimize takes a startup_program only in static mode")
        pairs = self.backward(loss, startup_program, parameters, no_grad_set)
        program = current_block("minimize").home(loss).guard(startup_program) if is_static else contextlib.nullcontext()
        with program, self._updating():
            for each in self._by_group(pairs):
                self._apply_optimize(loss, startup_program=startup_program, params_grads=each)
        return [] if is_static else None, pairs

    def backward(
        self, loss: Tensor, startup_program: Any = None, parameters: Any = None, no_grad_set: Any = None
    ) -> Pairs:
        """The first half of `minimize`: each parameter with its gradient. Nothing needs `startup_program` yet."""
        parameters = (self._parameters() or None) if parameters is None else parameters
        if not in_static_mode():
            skipped = {getattr(each, "name", each) for each in no_grad_set or ()}
            return _with_gradients(each for each in parameters if each.name not in skipped)
        with (block := current_block("backward").home(loss)).guard(startup_program):
            return block.backward(loss, parameters, no_grad_set)

    def apply_gradients(self, params_grads: Pairs) -> None:
        """Update these parameters with these gradients."""
        with self._updating():
            for each in self._by_group(params_grads):
                self._create_optimization_pass(self._prepared(each))

    @contextlib.contextmanager
    def _updating(self) -> Iterator[None]:
        """Every update of the weights happens inside. Only the outermost counts."""
        if self._operands:
            yield
            return
        try:
            self._operands = Operands(self._rate)
            with no_grad(), casting(None), recording.updating():
                yield
            self._operands = None  # type: ignore[assignment]
        except BaseException:  # Ctrl-C could cut into a `finally`.
            self._operands = None  # type: ignore[assignment]
            raise
        recording.flush()

    def _can_skip(self) -> bool:
        """Whether a step heeds `_skip`, which a stage that the user wrote would not."""
        return all(map(self._is_own, _STAGES))

    def _is_own(self, method: str) -> bool:
        return getattr(getattr(self, method), "__func__", None) is getattr(Optimizer, method)

    # Groups

    def _in_group(self, pairs: Pairs, group: Group) -> Pairs | Group:
        if group["params"] is self._param_groups:
            return pairs
        return {
            "weight_decay": self._default_dict.get("weight_decay"),
            "grad_clip": self._grad_clip,
            **group,
            "params": pairs,
        }

    def _by_group(self, pairs: Pairs) -> list[Pairs | Group]:
        groups = self._groups()
        if groups[0]["params"] is self._param_groups:
            return [list(pairs)]
        homes = {parameter: group for group in groups for parameter in group["params"]}
        parts = [([pair for pair in pairs if homes.get(pair[0]) is group], group) for group in (*groups, None)]
        return [self._in_group(part, group or {"params": ()}) for part, group in parts if part]

    @functools.cached_property
    def _default_dict(self) -> dict[str, Any]:
        """What holds for a group that says nothing else."""
        options = {name.lstrip("_"): getattr(self, name) for name in self._group_options}
        return {"weight_decay": self.regularization, "grad_clip": self._grad_clip, **options}

    def _update_param_group(self, parameters: Group) -> Any:
        """Take on a group's hyperparameters, and return its `params`."""
        for name in self._group_options:
            key = name.lstrip("_")
            setattr(self, name, parameters[key] if key in parameters else self._default_dict[key])
        return parameters["params"]

    # The stages of a step

    def _apply_optimize(
        self, loss: Tensor | None, startup_program: Any, params_grads: Pairs | Group, param_group_idx: int = 0
    ) -> None:
        with self._updating():
            self._create_optimization_pass(self._prepared(params_grads), **_numbered(param_group_idx))

    def _prepared(self, given: Pairs | Group) -> Pairs | Group:
        """With clipping and then weight decay applied."""
        pairs, clip = (given["params"], given["grad_clip"]) if isinstance(given, dict) else (given, self._grad_clip)
        if any([grad is not None and grad._rows is not None for _, grad in pairs]):
            pairs = self._prepared_with_rows(pairs, clip)
        else:
            pairs = self.append_regularization_ops(self._clipped(pairs, clip), self.regularization)
        return {**given, "params": pairs} if isinstance(given, dict) else pairs

    def _prepared_with_rows(self, pairs: Pairs, clip: Callable[[Pairs], Pairs] | None) -> Pairs:
        """A clip or a stage that the user wrote is given gradients in the shapes of their parameters."""
        if clip and getattr(type(clip), "_dygraph_clip", None) is not ClipGradBase._dygraph_clip:
            pairs = _spread(pairs)
        marks = {p: grad._rows for p, grad in pairs if grad is not None and grad._rows and grad._rows.is_spread}
        pairs = self._clipped(pairs, clip)
        pairs = [(p, g if g is None or g._rows else rows.marked(g, marks.get(p))) for p, g in pairs]
        pairs = self.append_regularization_ops(pairs, self.regularization)
        return pairs if all(map(self._is_own, _STAGES[2:])) else _spread(pairs)

    def _clipped(self, pairs: Pairs, clip: Any) -> Pairs:
        return clip(pairs) if clip else pairs

    def append_regularization_ops(self, parameters_and_grads: Pairs, regularization: Decay = None) -> Pairs:
        """The pairs, with each parameter's own regularizer, or else `regularization`, added to its gradient."""
        with self._updating():
            return [
                (p, self._create_regularization_of_grad(p, grad, regularization)) for p, grad in parameters_and_grads
            ]

    def _create_regularization_of_grad(self, param: Tensor, grad: Tensor, regularization: Any = None) -> Tensor:
        decay = getattr(param, "regularizer", None) or regularization
        if decay is None or grad is None:
            return grad
        grad = rows.spread(grad)  # Every row decays.
        if type(decay) in (L1Decay, L2Decay) and self._operands:
            coefficient = self._operands.number[decay._coeff, grad._dtype, "decay"]
            return call("_add_decay", grad, param, coefficient, l1=type(decay) is L1Decay) if decay._coeff else grad
        return grad + decay(param, grad, _block())

    def _create_optimization_pass(self, parameters_and_grads: Pairs | Group, param_group_idx: int = 0) -> None:
        block, group = _block(), parameters_and_grads if isinstance(parameters_and_grads, dict) else None
        given: Any = group["params"] if group else parameters_and_grads
        pairs = [pair for pair in given if not pair[0].stop_gradient]
        parameters = [parameter for parameter, _ in pairs]
        with self._updating():
            self._create_accumulators(block, {**group, "params": parameters} if group else parameters)
            if group and self._is_own("_append_optimize_op"):  # Then once is enough.
                self._update_param_group({**group, "params": pairs})
                group = None
            for pair in pairs:
                if pair[1] is not None:
                    self._append_optimize_op(block, {**group, "params": pair} if group else pair)
            self._finish_update(block, parameters_and_grads)

    def _create_accumulators(self, block: object, parameters: Any) -> None:
        for parameter in self._update_param_group(parameters) if isinstance(parameters, dict) else parameters:
            if parameter not in self._states:
                self._new_state(parameter)

    def _append_optimize_op(self, block: object, param_and_grad: Any) -> None:
        """Update one parameter and its accumulators."""
        if not (numbers := self._operands):
            with self._updating():
                return Optimizer._append_optimize_op(self, block, param_and_grad)
        if not self._rule:
            raise Unimplemented(f"{type(self).__name__} must define _append_optimize_op, or step")
        pair = self._update_param_group(param_and_grad) if isinstance(param_and_grad, dict) else param_and_grad
        parameter, skip = pair[0], self._skip
        master = self._master(parameter) if self._multi_precision else parameter
        state = self._states[parameter] if parameter in self._states else self._new_state(parameter)
        dtype, settings = master._lazy.type[1], self._settings(parameter)
        betas, arrays = settings[: self._power_count], state[: len(state) - self._power_count]
        if is_half := dtype.itemsize < 4:  # In bfloat16, a beta of 0.999 is 1.
            dtype = np.dtype("float32")
        if not (powers := state[len(arrays) :]):
            operands, following = numbers.settings[dtype, *settings], []
        elif skip is not None or modes.builder is not None:
            operands = numbers.settings[dtype, *settings] + [call("reshape", each, shape=()) for each in powers]
            following = [call("scale", each, scale=float(beta))._lazy for each, beta in zip(powers, betas)]
        else:
            values, following = numbers.advance[dtype, betas, *map(Tensor._value, powers)]
            operands = numbers.settings[dtype, *settings, *values]
        rate, grad = self._create_param_lr(pair), pair[1]
        if rate._lazy.type != ((), dtype):
            rate = call("cast", call("reshape", rate, shape=()), dtype=dtype)

        def rule(olds: list[Tensor], grad: Tensor) -> list[Tensor]:
            grad = grad if grad._lazy.type[1] == dtype else rows.marked(call("cast", grad, dtype=dtype), grad._rows)
            wide = [call("cast", x, dtype=dtype) if x._dtype.itemsize < 4 else x for x in olds] if is_half else olds
            news = self._updated(parameter, wide[0], grad, wide[1:], [rate, *operands])
            news = [call("cast", new, dtype=old._dtype) for new, old in zip(news, olds)] if is_half else news
            return news if skip is None else [call("where", skip, old, new) for old, new in zip(olds, news)]

        if grad._rows is not None and self._spares_other_rows:
            results = rows.updated([master, *arrays], grad, rule)
        else:
            results = rule([master, *arrays], rows.spread(grad))
        for target, result in zip([master, *arrays], results):
            target._store(result._lazy)
        for power, lazy in zip(powers, following):
            power._store(lazy if skip is None else call("where", skip, power, wrap(lazy))._lazy)
        if master is not parameter:
            parameter._store(call("cast", master, dtype=parameter._dtype)._lazy)

    def _finish_update(self, block: object, parameters_and_grads: Pairs | Group) -> None:
        """Called after the last parameter of a group."""

    # What differs between the rules

    def _settings(self, parameter: Tensor) -> tuple[float, ...]:
        """The rule's numbers after the learning rate. Any betas come first."""
        return ()

    def _updated(
        self, parameter: Tensor, master: Tensor, grad: Tensor, state: list[Tensor], settings: list[Tensor]
    ) -> list[Tensor]:
        """The new values of `master` and `state`."""
        return call(self._rule, master, grad, state, settings)

    # Learning rates

    def _create_param_lr(self, param_and_grad: Pair) -> Tensor:
        """The parameter's own learning rate, as a 0-D tensor."""
        parameter = param_and_grad[0]
        factor = (getattr(parameter, "optimize_attr", None) or {}).get("learning_rate", 1.0)
        dtype = (self._master(parameter) if self._multi_precision else parameter)._lazy.type[1]
        dtype = np.dtype("float32") if self._rule and dtype.itemsize < 4 else dtype
        return self._operands.rate[factor, dtype] if self._operands else self._rate(factor, dtype)

    def _global_learning_rate(self, program: object = None) -> Tensor:
        return self._rate(1.0, float_dtype())

    def _rate(self, factor: float, dtype: np.dtype) -> Tensor:
        if isinstance(self._learning_rate, Tensor):
            return call("cast", call("reshape", self._learning_rate * factor, shape=()), dtype=dtype)
        if in_static_mode():  # Each run asks again.
            return active_block().source(lambda: [self._rate(factor, dtype)], TensorType(dtype, ()))[0]
        return from_number(self.get_lr() * factor, dtype)

    # Checkpoints

    def state_dict(self) -> dict[str, Any]:
        """The accumulators by name, with the master weights and the scheduler's state if there are any."""
        state = super().state_dict()
        if isinstance(self._learning_rate, LRScheduler):
            state["LR_Scheduler"] = self._learning_rate.state_dict()
        return state

    def set_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Resume from `state_dict`, whose keys hold the parameters' generated names.

        A model that is built again has other names, unless `paddle.utils.unique_name.switch()` comes before each build.
        """
        if isinstance(self._learning_rate, LRScheduler):
            if "LR_Scheduler" not in state_dict:
                raise AssertionError("this optimizer has a scheduler, but the state has no LR_Scheduler")
            self._learning_rate.set_state_dict(state_dict["LR_Scheduler"])
        super().set_state_dict({key: value for key, value in state_dict.items() if key != "LR_Scheduler"})

    load_state_dict = set_state_dict


def _regularizer(decay: Decay) -> WeightDecayRegularizer | None:
    if isinstance(decay, (int, float)):
        return L2Decay(decay)
    if decay is not None and not callable(decay):
        raise InvalidType(f"weight_decay must be a number or a regularizer, got {type(decay).__name__}")
    return decay


def _with_gradients(parameters: Iterable[Tensor]) -> Pairs:
    return [(each, each._grad) for each in parameters if each._grad is not None and not each.stop_gradient]


def _spread(pairs: Pairs) -> Pairs:
    return [(parameter, grad if grad is None else rows.spread(grad)) for parameter, grad in pairs]


def _numbered(index: int) -> dict[str, int]:
    """Overrides that were written before there was a `param_group_idx` take none."""
    return {"param_group_idx": index} if index else {}


def _block() -> object:
    """What Paddle hands to each stage. Nothing here needs it."""
    return default_main_program().global_block()
