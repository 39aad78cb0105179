"""`to_static`: a model, its loss and its optimizer as one callable. Steps on a mesh are compiled with or without it."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping, Sequence
from types import SimpleNamespace

import jax
import numpy as np

from paddlejax import amp
from paddlejax._core.errors import InvalidArgument, Unimplemented
from paddlejax._eager.meshes import Layout, get_mesh
from paddlejax._eager.modes import grad_mode
from paddlejax._eager.tensor import Tensor
from paddlejax.distributed.auto_parallel._training import STAGES, ShardDataloader, shard_optimizer
from paddlejax.nn.layer.layers import Layer
from paddlejax.optimizer import Optimizer

_CASTING = {"custom_white_list": [], "custom_black_list": [], "dtype": "float16", "use_promote": True}
_SCALING = {
    "init_loss_scaling": 32768.0, "incr_ratio": 2.0, "decr_ratio": 0.8, "incr_every_n_steps": 1000,
    "decr_every_n_nan_or_inf": 2, "use_dynamic_loss_scaling": True,
}  # fmt: skip
_SECTIONS: dict[str, Mapping[str, object]] = {
    "sharding": {"stage": 1, "degree": -1},
    "gradient_merge": {"k_steps": 1, "avg": True},
    "amp": {"level": "o1", "use_master_grad": False, "custom_black_varnames": [], **_CASTING, **_SCALING},
    "pipeline": {"schedule_mode": "1F1B", "micro_batch_size": 1, "accumulate_steps": 1},
    "fused_passes": {"gemm_epilogue": False, "dropout_add": False},
    "recompute": {},
}


class Strategy:
    """Options for `to_static`, in sections that each have an `enable`. `config` sets them from nested dicts.

    `sharding` (`stage`, `degree`), `gradient_merge` (`k_steps`, `avg`) and `amp` are honoured, and `pipeline` and
    `recompute` are refused. `fused_passes` and the sections' other fields are tuning hints, and do nothing.

    >>> paddle.distributed.Strategy({"sharding": {"enable": True, "stage": 3}}).sharding.stage
    3
    """

    sharding: SimpleNamespace
    gradient_merge: SimpleNamespace
    amp: SimpleNamespace
    pipeline: SimpleNamespace
    fused_passes: SimpleNamespace
    recompute: SimpleNamespace

    def __init__(self, config: Mapping[str, object] | None = None) -> None:
        if not isinstance(config := {} if config is None else config, Mapping):
            raise InvalidArgument(f"a Strategy is made from a dict, got {type(config).__name__}")
        self.full_graph = config.get("full_graph", True)
        for name, defaults in _SECTIONS.items():
            if not isinstance(given := config.get(name) or {}, Mapping):
                raise InvalidArgument(f"a Strategy's {name} is a dict, got {given!r}")
            setattr(self, name, SimpleNamespace(**copy.deepcopy({"enable": False, **defaults, **given})))


class DistModel:
    """Calling it with a batch runs one step of its mode: training if it has an optimizer and a loss, and so on.

    `input_spec` is a hint, since each new shape is compiled when it comes.
    """

    def __init__(
        self,
        layer: Layer,
        loader: object,
        loss: Callable[..., Tensor] | None = None,
        optimizer: Optimizer | None = None,
        strategy: Strategy | None = None,
        metrics: Sequence[object] | None = None,
        input_spec: object = None,
    ) -> None:
        strategy = copy.deepcopy(strategy or Strategy())
        mixed, merge = strategy.amp, strategy.gradient_merge
        for is_asked, what in [
            (metrics, "metrics; compute them from the outputs of predict mode"),
            (strategy.pipeline.enable, "a pipeline; use fleet's PipelineLayer"),
            (strategy.recompute.enable, "recompute; call fleet.utils.recompute in the layer"),
            (mixed.enable and mixed.custom_black_varnames, "amp.custom_black_varnames"),
        ]:
            if is_asked:
                raise Unimplemented(f"DistModel with {what}")
        self._layer, self._loss, self._optimizer, self._calls = layer, loss, optimizer, 0
        self._merged, self._averages = merge.k_steps if merge.enable else 1, merge.avg
        self._casting = {key: vars(mixed)[key] for key in ("enable", *_CASTING)} | {"level": mixed.level.upper()}
        scales = mixed.enable and mixed.dtype == "float16"
        self._scaler = amp.GradScaler(scales, **{key: vars(mixed)[key] for key in _SCALING})
        if mixed.enable:
            amp.decorate(layer, optimizer, mixed.level.upper(), mixed.dtype, master_grad=mixed.use_master_grad)
        if strategy.sharding.enable and optimizer is not None:
            _shard(optimizer, loader, strategy.sharding.stage, strategy.sharding.degree)
        self.predict() if loss is None else self.eval() if optimizer is None else self.train()

    def train(self) -> None:
        """From now on, a call updates the weights and gives the loss."""
        self._mode = "train"
        self._layer.train()

    def eval(self) -> None:
        """From now on, a call gives the loss."""
        self._mode = "eval"
        self._layer.eval()

    def predict(self) -> None:
        """From now on, a call takes no labels, and gives a list of the layer's outputs."""
        self._mode = "predict"
        self._layer.eval()

    def __call__(self, *args: Tensor | Sequence[Tensor]) -> np.ndarray | list[np.ndarray]:
        """The last argument is the label, or a list of them. Results are NumPy arrays, whole on every rank."""
        loss_of, optimizer = self._loss, self._optimizer if self._mode == "train" else None
        if self._mode != "predict" and (loss_of is None or (self._mode == "train" and optimizer is None)):
            raise InvalidArgument(f"{self._mode} mode needs a loss{' and an optimizer' * (self._mode == 'train')}")
        with grad_mode(optimizer is not None), amp.auto_cast(**self._casting):
            if self._mode == "predict" or loss_of is None:
                return [each.numpy() for each in jax.tree.leaves(self._layer(*jax.tree.leaves(args)))]
            outputs = self._layer(*jax.tree.leaves(args[:-1]))
            loss = loss_of(*jax.tree.leaves((outputs, args[-1])))
        if optimizer is not None:
            self._scaler.scale(loss / self._merged if self._averages and self._merged > 1 else loss).backward()
            self._calls += 1
            if self._calls % self._merged == 0:
                self._scaler.step(optimizer)
                self._scaler.update()
                optimizer.clear_grad()
        return loss.numpy()

    def state_dict(self, mode: str = "all", split_fusion: bool = True) -> dict[str, Tensor]:
        """The layer's tensors for `param`, the optimizer's for `opt`, or `all`. None is fused, so none is split."""
        if mode not in ("all", "param", "opt"):
            raise InvalidArgument(f"mode must be 'all', 'param' or 'opt', got {mode!r}")
        state = {} if mode == "opt" else dict(self._layer.state_dict())
        if mode != "param" and self._optimizer is not None:
            trained = [each for each in self._optimizer._parameters() if not each.stop_gradient]
            for parameter in trained:  # So that a checkpoint can be loaded before the first step.
                if parameter not in self._optimizer._states:
                    self._optimizer._new_state(parameter)
            state |= {each.name: each for each in self._optimizer._tensors()}
        return state

    def set_state_dict(self, state_dict: Mapping[str, Tensor]) -> None:
        """Take over the values of some or all of the keys of `state_dict()`."""
        own = self.state_dict()
        if unknown := [key for key in state_dict if key not in own]:
            raise InvalidArgument(f"the model has no {', '.join(map(repr, unknown[:8]))}")
        for key, value in state_dict.items():
            if value is not own[key]:
                own[key].set_value(value)


def _shard(optimizer: Optimizer, loader: object, stage: int, degree: int) -> None:
    """Along the dimension that splits the batches, or else the first."""
    layouts = loader._layouts if isinstance(loader, ShardDataloader) else [p._layout for p in optimizer._parameters()]
    if not (layout := next(filter(None, layouts), None) or ((mesh := get_mesh()) and Layout(mesh, []))):
        raise InvalidArgument("strategy.sharding needs a mesh: shard the loader or the layer, or call set_mesh")
    splits = [each.is_shard() and isinstance(loader, ShardDataloader) for each in layout.placements]
    dim = splits.index(True) if any(splits) else 0
    if not (kind := STAGES.get(stage)) or degree not in (-1, layout.process_mesh.shape[dim]):
        raise InvalidArgument(
            f"strategy.sharding takes a stage of 1, 2 or 3, and the degree {layout.process_mesh.shape[dim]} that the "
            f"mesh has; got {stage} and {degree}"
        )
    shard_optimizer(optimizer, kind(dim, layout.process_mesh))


def to_static(
    layer: Layer,
    loader: object = None,
    loss: Callable[..., Tensor] | None = None,
    optimizer: Optimizer | None = None,
    strategy: Strategy | None = None,
    input_spec: object = None,
) -> DistModel | Layer:
    """A `DistModel` that works on `layer` itself. If the strategy's `full_graph` is False, it is just `layer`."""
    if strategy is not None and not strategy.full_graph:
        return layer
    return DistModel(layer, loader, loss, optimizer, strategy, input_spec=input_spec)
