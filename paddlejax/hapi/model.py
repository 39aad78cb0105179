"""`paddle.Model`: a training loop around a Layer."""

from __future__ import annotations

import contextlib
import inspect
import itertools
import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from paddlejax import amp, distributed, io, jit
from paddlejax._core.errors import InvalidArgument, InvalidType, PreconditionNotMet
from paddlejax._core.files import write_together
from paddlejax._eager.graph_mode import require_dynamic
from paddlejax._eager.tensor import Tensor
from paddlejax.autograd import no_grad
from paddlejax.callbacks import Callback, EarlyStopping, LRScheduler, ModelCheckpoint, ProgBarLogger
from paddlejax.hapi._summary import summary
from paddlejax.io._checkpoints import load, writer
from paddlejax.metric import Metric
from paddlejax.nn import Layer
from paddlejax.static import InputSpec
from paddlejax.tensor._operands import as_tensor

_CASTING_OPTIONS = ("level", "dtype", "custom_white_list", "custom_black_list")
Notify = Callable[..., None]


def _listed(given: Any) -> list[Any]:
    return [] if given is None else list(given) if isinstance(given, (list, tuple)) else [given]


class Model:
    """Trains, evaluates and runs `network`. `inputs` are the InputSpecs of a batch's first fields; the rest are labels.

    Without them, the network takes as many fields as `forward` has parameters. `labels` only matter to Paddle's
    static mode.
    """

    def __init__(self, network: Layer, inputs: Any = None, labels: Any = None) -> None:
        require_dynamic("paddle.Model")
        names = [p.name for p in inspect.signature(network.forward).parameters.values() if p.kind != p.VAR_KEYWORD]
        self._inputs = [inputs[name] for name in names] if isinstance(inputs, dict) else _listed(inputs)
        self._input_count, self._seen = len(self._inputs or names), list[InputSpec]()
        self.network, self.stop_training = network, False
        self.prepare()

    def prepare(self, optimizer: Any = None, loss: Any = None, metrics: Any = None, amp_configs: Any = None) -> None:
        """Set what training needs. `amp_configs` is a level, or `auto_cast`'s and `GradScaler`'s arguments."""
        if loss is not None and not callable(loss):
            raise InvalidType(f"loss must be a Layer or a function, got {type(loss).__name__}")
        if not all(isinstance(each, Metric) for each in _listed(metrics)):
            raise AssertionError(f"metrics must be instances of paddle.metric.Metric, got {metrics!r}")
        self._optimizer, self._loss, self._metrics = optimizer, loss, _listed(metrics)
        options = {"level": amp_configs or "O0"} if not isinstance(amp_configs, dict) else {"level": "O1"} | amp_configs
        self._casting: Any = {name: options.pop(name) for name in _CASTING_OPTIONS if name in options}
        self._scaler = amp.GradScaler(self._casting["level"] != "O0", **options)
        if self._casting["level"] == "O2":
            amp.decorate(self.network, optimizer, "O2", self._casting.get("dtype", "float16"))
        self._trained: Layer = self.network
        if optimizer is not None and distributed.get_world_size() > 1:
            distributed.init_parallel_env()
            self._trained = distributed.DataParallel(self.network)

    def parameters(self, *args: Any, **kwargs: Any) -> list[Any]:
        """The network's."""
        return self.network.parameters(*args, **kwargs)

    def summary(self, input_size: Any = None, dtype: Any = None) -> dict[str, int]:
        """`paddle.summary` of the network, by default for the model's `inputs`."""
        return summary(self.network, input_size or self._inputs or None, dtype)

    # Batches

    def _forward(self, network: Layer, inputs: Any, training: bool) -> list[Tensor]:
        self.network.train() if training else self.network.eval()
        tensors = list(map(as_tensor, _listed(inputs)))
        self._seen = [InputSpec(each.shape, each.dtype) for each in tensors]
        with amp.auto_cast(**self._casting):
            return _listed(network(*tensors))

    def _results(self, losses: Sequence[Tensor], outputs_and_labels: Sequence[Tensor]) -> Any:
        figures = [each.update(*map(np.asarray, _listed(each.compute(*outputs_and_labels)))) for each in self._metrics]
        arrays = [each.numpy() for each in losses]
        return (arrays, figures) if arrays and figures else arrays or figures

    def train_batch(self, inputs: Any, labels: Any = None, update: bool = True) -> Any:
        """One step, or without `update` only its gradients. Returns the losses, with the metrics if there are any."""
        if self._optimizer is None or self._loss is None:
            raise AssertionError("the model needs an optimizer and a loss; call prepare first")
        both = [*self._forward(self._trained, inputs, True), *map(as_tensor, _listed(labels))]
        losses = _listed(self._loss(*both))
        self._scaler.scale(sum(losses[1:], losses[0])).backward()
        if update:
            self._scaler.step(self._optimizer)
            self._scaler.update()
            self.network.clear_gradients()
        return self._results(losses, both)

    @no_grad()
    def eval_batch(self, inputs: Any, labels: Any = None) -> Any:
        """The losses and the metrics of one batch."""
        both = [*self._forward(self.network, inputs, False), *map(as_tensor, _listed(labels))]
        return self._results(_listed(self._loss(*both)) if self._loss else [], both)

    @no_grad()
    def predict_batch(self, inputs: Any) -> list[np.ndarray]:
        """The network's outputs for one batch."""
        return [each.numpy() for each in self._forward(self.network, inputs, False)]

    # Loops

    def fit(
        self,
        train_data: Any = None,
        eval_data: Any = None,
        batch_size: int | Sequence[int] = 1,
        epochs: int = 1,
        eval_freq: int = 1,
        log_freq: int = 10,
        save_dir: str | None = None,
        save_freq: int = 1,
        verbose: int = 2,
        drop_last: bool = False,
        shuffle: bool = True,
        num_workers: int = 0,
        callbacks: Any = None,
        accumulate_grad_batches: int = 1,
        num_iters: int | None = None,
    ) -> None:
        """Train on a Dataset or a DataLoader, for `epochs` or else for `num_iters` batches.

        `batch_size` may be a pair, for training and for evaluation. The scheduler is stepped after each batch.
        """
        if train_data is None or (num_iters is not None and num_iters < 1):
            raise AssertionError("fit needs train_data, and num_iters must be positive")
        sizes = [batch_size] * 2 if isinstance(batch_size, int) else batch_size
        loader = _loader(train_data, sizes[0], num_workers, shuffle, drop_last, split=True)
        if (steps := _length(loader)) and num_iters:
            epochs, steps = -(-num_iters // steps), min(steps, num_iters)
        given = _listed(callbacks)
        for each in given:
            if isinstance(each, EarlyStopping):
                each.save_dir = save_dir
                if eval_data is None:
                    warnings.warn("EarlyStopping needs eval_data", stacklevel=2)
        defaults = ModelCheckpoint(save_freq, save_dir), LRScheduler()
        notify = self._notifier(given, [ProgBarLogger(log_freq, verbose), *defaults], verbose, epochs, steps)
        self.stop_training, logs, left = False, dict[str, Any](), num_iters
        notify("train_begin", None)
        for epoch in range(epochs):
            notify("epoch_begin", epoch, None)
            logs = {}
            for step, inputs, labels in self._batches(loader, "train", notify, logs, left):
                is_due = (step + 1) % accumulate_grad_batches == 0 or step + 1 == _length(loader)
                logs |= self._figures(self.train_batch(inputs, labels, is_due))
            notify("epoch_end", epoch, logs)
            if eval_data is not None and epoch % eval_freq == 0:
                self._evaluate(_loader(eval_data, sizes[1], num_workers), notify, None)
            if self.stop_training or (left and (left := left - logs.get("step", 0) - 1) <= 0):
                break
        notify("train_end", logs)

    def evaluate(
        self,
        eval_data: Any,
        batch_size: int = 1,
        log_freq: int = 10,
        verbose: int = 2,
        num_workers: int = 0,
        callbacks: Any = None,
        num_iters: int | None = None,
    ) -> dict[str, Any]:
        """The metrics over a Dataset or a DataLoader, and the last batch's loss. Each process does all of it."""
        notify = self._notifier(_listed(callbacks), [ProgBarLogger(log_freq, verbose)], verbose)
        logs = self._evaluate(_loader(eval_data, batch_size, num_workers), notify, num_iters)
        return {name: logs[name] for name in self._names() if name in logs}

    def predict(
        self,
        test_data: Any,
        batch_size: int = 1,
        num_workers: int = 0,
        stack_outputs: bool = False,
        verbose: int = 1,
        callbacks: Any = None,
    ) -> list[Any]:
        """For each output of the network, its arrays batch by batch, or with `stack_outputs` as one."""
        loader, logs = _loader(test_data, batch_size, num_workers), dict[str, Any]()
        notify = self._notifier(_listed(callbacks), [ProgBarLogger(2, verbose)], verbose)
        notify("predict_begin", {"steps": _length(loader)})
        results = [self.predict_batch(inputs) for _, inputs, _ in self._batches(loader, "predict", notify, logs)]
        notify("predict_end", logs)
        return [np.vstack(each) if stack_outputs else each for each in zip(*results)]

    def _evaluate(self, loader: Any, notify: Notify, limit: int | None) -> dict[str, Any]:
        steps, logs = min(filter(None, (_length(loader), limit)), default=None), dict[str, Any]()
        notify("eval_begin", {"steps": steps, "metrics": self._names()})
        for _, inputs, labels in self._batches(loader, "eval", notify, logs, limit):
            logs |= self._figures(self.eval_batch(inputs, labels))
        notify("eval_end", logs)
        return logs

    def _batches(self, loader: Any, mode: str, notify: Notify, logs: Any, limit: int | None = None) -> Iterator[Any]:
        for metric in self._metrics:
            metric.reset()
        for step, batch in enumerate(itertools.islice(loader, limit)):
            fields = jax.tree.leaves(batch)
            notify(f"{mode}_batch_begin", step, logs)
            yield step, fields[: self._input_count], fields[self._input_count :]
            ranks = distributed.get_world_size() if mode == "train" else 1
            logs.update(step=step, batch_size=fields[0].shape[0] * ranks)
            notify(f"{mode}_batch_end", step, logs)
        for metric in self._metrics:
            metric.reset()

    def _names(self) -> list[str]:
        return ["loss"] * (self._loss is not None) + [name for each in self._metrics for name in _listed(each.name())]

    def _figures(self, results: Any) -> dict[str, Any]:
        losses = [list(map(float, results[0] if self._metrics else results))] if self._loss else []
        return dict(zip(self._names(), losses + [x for each in self._metrics for x in _listed(each.accumulate())]))

    def _notifier(self, given: list[Any], defaults: list[Callback], verbose: int, *plan: int | None) -> Notify:
        """A default callback is left out if one of its class was given. The logger comes first."""
        logger, *others = ([] if any(isinstance(x, type(each)) for x in given) else [each] for each in defaults)
        callbacks, (epochs, steps) = [*logger, *given, *itertools.chain(*others)], plan or (None, None)
        params = {"batch_size": None, "epochs": epochs, "steps": steps, "verbose": verbose, "metrics": self._names()}
        for callback in callbacks:
            callback.set_model(self)
            callback.set_params(params)

        def notify(event: str, *args: Any) -> None:
            for callback in callbacks:
                getattr(callback, f"on_{event}")(*args)

        return notify

    # Files

    def save(self, path: str, training: bool = True) -> None:
        """Write `path.pdparams` and `path.pdopt` or, without `training`, a program for inference."""
        if distributed.get_rank():
            return
        if not training:
            if not self._inputs and not self._seen:
                raise PreconditionNotMet("saving for inference needs the Model's `inputs`, or one batch run before")
            return jit.save(self.network, path, self._inputs or self._seen)
        files = {Path(f"{path}.pdparams"): writer(self.network.state_dict())}
        for suffix, owner in ("pdopt", self._optimizer), ("pdscaler", self._scaler):
            if owner is not None and (state := owner.state_dict()):
                files[Path(f"{path}.{suffix}")] = writer(state)
        write_together(files)

    def load(self, path: str, skip_mismatch: bool = False, reset_optimizer: bool = False) -> None:
        """Read what `save` wrote. With `skip_mismatch`, weights that are absent or of another shape only warn."""
        prefix = os.fspath(path).removesuffix(".pdparams").removesuffix(".pdopt")
        if not os.path.isfile(f"{prefix}.pdparams"):
            raise AssertionError(f"{prefix}.pdparams does not exist")
        state = load(f"{prefix}.pdparams")
        for key, tensor in {} if skip_mismatch else self.network.state_dict().items():
            if key not in state or list(state[key].shape) != tensor.shape:
                raise InvalidArgument(f"{prefix}.pdparams has no {key} of shape {list(tensor.shape)}")
        self.network.set_state_dict(state)
        for suffix, owner in ("pdopt", None if reset_optimizer else self._optimizer), ("pdscaler", self._scaler):
            if owner is not None and os.path.isfile(f"{prefix}.{suffix}"):
                owner.load_state_dict(load(f"{prefix}.{suffix}"))


def _loader(
    data: Any, size: int, workers: int, shuffle: bool = False, drop_last: bool = False, split: bool = False
) -> Any:
    if not isinstance(data, io.Dataset):
        return data
    if isinstance(data, io.IterableDataset):
        return io.DataLoader(data, batch_size=size, drop_last=drop_last, num_workers=workers)
    share = {} if split else {"num_replicas": 1, "rank": 0}
    sampler = io.DistributedBatchSampler(data, size, shuffle=shuffle, drop_last=drop_last, **share)
    return io.DataLoader(data, batch_sampler=sampler, num_workers=workers)


def _length(loader: Iterable[Any]) -> int | None:
    with contextlib.suppress(TypeError, ValueError, RuntimeError):
        return len(loader)  # type: ignore[arg-type]
    return None
