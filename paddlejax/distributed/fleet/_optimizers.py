"""What fleet puts around an optimizer and a loss scaler."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from paddlejax._core.errors import InvalidArgument, PreconditionNotMet, Unimplemented
from paddlejax._eager import tape
from paddlejax._eager.tensor import Tensor, wrap
from paddlejax.amp import GradScaler
from paddlejax.distributed._collectives import ReduceOp
from paddlejax.distributed._groups import Group, init_parallel_env
from paddlejax.distributed.fleet._clip import clip_across_ranks
from paddlejax.distributed.fleet._mp_ops import summed
from paddlejax.distributed.fleet._shards import Shards, shard_of, wholes_of
from paddlejax.distributed.fleet._strategy import DistributedStrategy
from paddlejax.distributed.fleet._topology import HybridCommunicateGroup, alone
from paddlejax.distributed.fleet._wrappers import is_split
from paddlejax.distributed.parallel import _average_gradients
from paddlejax.optimizer import Optimizer
from paddlejax.tensor import to_tensor

State = dict[str, Any]

BUCKET_SIZE = 2**23
_ELEMENTWISE = "_sgd _momentum _adam _adamax _adagrad _adadelta _rmsprop _nadam _radam _rprop"


class _Wrapper:
    """Has the attributes of the optimizer inside, but for those that its class declares."""

    _inner_opt: Any

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_inner_opt"), name)

    def __setattr__(self, name: str, value: object) -> None:
        if name in vars(self):
            vars(self)[name] = value
        else:
            setattr(self._inner_opt, name, value)

    def minimize(
        self, loss: Tensor, startup_program: None = None, parameters: None = None, no_grad_set: None = None
    ) -> None:
        """`step`, after `loss.backward()`."""
        if any(each is not None for each in (startup_program, parameters, no_grad_set)):
            raise InvalidArgument("across ranks, minimize takes only the loss")
        self.step()


class ShardedOptimizer(_Wrapper):
    """Has `optimizer` update only this rank's shards, so that its state is sharded too.

    The ranks of `replicas` hold the same shards, for other data.
    """

    _shards: Shards
    _replicas: Group

    def __init__(self, optimizer: Optimizer, shards: Shards, replicas: Group) -> None:
        vars(self).update(_inner_opt=optimizer, _shards=shards, _replicas=replicas)
        vars(self).update(_parameter_list=optimizer._parameters())
        clip_across_ranks(optimizer, shards.group)
        for group in optimizer._groups():
            group["params"][:] = [shards.of[each] for each in group["params"]]
        self.set_state_dict(optimizer.state_dict())  # It may have been loaded already.

    @staticmethod
    def check(optimizer: Optimizer) -> None:
        """Raise unless `optimizer` can be sharded."""
        if not isinstance(optimizer, Optimizer) or optimizer._rule not in _ELEMENTWISE.split():
            raise Unimplemented(f"sharding a {type(optimizer).__name__}; the update must treat each element on its own")
        if optimizer._states:
            raise PreconditionNotMet("sharding must come before the optimizer's first step")
        if any(getattr(each, "no_sync", False) for each in optimizer._parameters()):
            raise Unimplemented("sharding parameters that are marked no_sync")

    def _parameters(self) -> list[Tensor]:
        """All that may hold a gradient."""
        return [*self._parameter_list, *self._inner_opt._parameters()]

    def step(self) -> None:
        """Average the gradients into the shards, and update those."""
        self._shards.reduce()
        with self._shards.updating():
            _average_gradients(self._inner_opt._parameters(), self._replicas)
            self._inner_opt.step()

    def clear_grad(self, set_to_zero: bool = True) -> None:
        """Set the shards' gradients to zero, or drop them."""
        for parameter in self._parameter_list:
            parameter._grad = None
            tape.clear_gradient(self._shards.of[parameter], set_to_zero)

    clear_gradients = clear_grad

    def zero_grad(self, set_to_zero: bool = False, set_to_none: bool = True) -> None:
        """Drop the shards' gradients, or set them to zero."""
        self.clear_grad(set_to_zero or not set_to_none)

    def set_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Resume from this rank's `state_dict`, or from that of an optimizer that is not sharded."""

        def cut(value: Tensor, parameter: Tensor) -> Tensor:
            return shard_of(value, self._shards.group) if value._shape == parameter._shape else value

        self._inner_opt.set_state_dict(self._converted(state_dict, cut))

    load_state_dict = set_state_dict

    def whole_state_dict(self) -> State:
        """The state as one process would have it, on the host. Every rank must ask."""

        def gather(value: Tensor, parameter: Tensor) -> Tensor:
            (whole,) = wholes_of([value], [parameter._shape], self._shards.group)
            whole.move(whole.numpy())
            return wrap(whole)

        return self._converted(self._inner_opt.state_dict(), gather)

    def _converted(self, state: Mapping[str, Any], convert: Callable[[Tensor, Tensor], Tensor]) -> State:
        """Converts the entries that have a number for each element. A key starts with its parameter's name."""
        owners = sorted(self._parameter_list, key=lambda each: -len(each.name))
        result = dict(state)
        for key, value in sorted(state.items()):
            owner = next((each for each in owners if f"{key}_".startswith(f"{each.name}_")), None)
            if key == "master_weights":
                result[key] = self._converted(value, convert)
            elif owner is not None and "pow_acc" not in key.removeprefix(owner.name):
                result[key] = convert(value if isinstance(value, Tensor) else to_tensor(value), owner)
        return result

    def _set_broadcast_overlap(self, *hints: object, **more: object) -> None:
        """A tuning hint, which does nothing."""


class DygraphShardingOptimizer(ShardedOptimizer):
    """`optimizer`, with its state sharded over fleet's sharding axis."""

    def __init__(self, optimizer: Optimizer, hcg: HybridCommunicateGroup) -> None:
        self.check(optimizer)
        shards = Shards(optimizer._parameters(), hcg.get_sharding_parallel_group(), BUCKET_SIZE)
        super().__init__(optimizer, shards, alone())

    def reduce_gradients(self, parameter_list: Sequence[Tensor], hcg: HybridCommunicateGroup) -> None:
        """Leaves that to `step`, so that the caller may still scale the parameters' gradients."""


class HybridParallelOptimizer(_Wrapper):
    """Steps `optimizer` as one process would, with the gradients of all data and norms that span all ranks."""

    _hcg: HybridCommunicateGroup

    def __init__(self, optimizer: Optimizer, hcg: HybridCommunicateGroup, strategy: DistributedStrategy | None) -> None:
        options = (strategy or DistributedStrategy()).hybrid_configs["mp_configs"]
        is_sharded = hcg.get_sharding_parallel_world_size() > 1
        vars(self).update(
            _hcg=hcg,
            _trained=optimizer._parameters(),
            _dp_enable=hcg.get_data_parallel_world_size() > 1,
            _sharding_enable=is_sharded,
            _keeps_copies_equal=options.sync_param or options.sync_grad or options.sync_moment,
            _inner_opt=DygraphShardingOptimizer(optimizer, hcg) if is_sharded else optimizer,
        )
        if not is_sharded:
            clip_across_ranks(optimizer, alone())

    def step(self) -> None:
        """Average the gradients over the data axis, and update."""
        shared = [each for each in self._trained if not getattr(each, "no_sync", False)]
        _average_gradients(shared, self._hcg.get_data_parallel_group())
        self._step(self._trained)

    def _step(self, parameters_list: Sequence[Tensor]) -> None:
        """For trainers that average over the data axis themselves."""
        if self._keeps_copies_equal:  # Sums in no fixed order would let them drift apart.
            copies = [each for each in parameters_list if not is_split(each)]
            _average_gradients(copies, self._hcg.get_model_parallel_group())
        self._inner_opt.step()


def share_overflows(scaler: GradScaler) -> GradScaler:
    """`scaler`, which from now on skips a step on every rank if the gradients overflow on any."""

    def unscale_(optimizer: Optimizer) -> None:
        type(scaler).unscale_(scaler, optimizer)
        if scaler.is_enable():
            found = summed(scaler._found_inf, init_parallel_env(), op=ReduceOp.MAX)
            scaler._found_inf = scaler._overflows[id(optimizer)] = found

    vars(scaler)["unscale_"] = unscale_
    return scaler
