"""What `paddle.Model` calls as it trains, evaluates and predicts."""

from __future__ import annotations

import os
import time
import warnings
from typing import Any

import numpy as np

from paddlejax._core.errors import InvalidArgument
from paddlejax.distributed import get_rank
from paddlejax.optimizer import lr

__all__ = [
    "Callback", "EarlyStopping", "LRScheduler", "ModelCheckpoint", "ProgBarLogger", "ReduceLROnPlateau", "VisualDL",
    "WandbCallback",
]  # fmt: skip

Logs = Any


class Callback:
    """Override any of `on_MODE_begin(logs)`, `on_MODE_batch_begin(step, logs)` and `on_epoch_begin(epoch, logs)`, or
    their `_end` twins. MODE is `train`, `eval` or `predict`. `self.model` is the Model.
    """

    model: Any = None

    def __init__(self) -> None:
        self.params: dict[str, Any] = {}

    def set_params(self, params: dict[str, Any]) -> None:
        """Take the run's `epochs`, `steps`, `verbose` and the names of its `metrics`."""
        self.params = params

    def set_model(self, model: Any) -> None:
        """Take the Model."""
        self.model = model

    def on_epoch_begin(self, epoch: int, logs: Logs = None) -> None:
        """Called before each epoch of training."""

    def on_epoch_end(self, epoch: int, logs: Logs = None) -> None:
        """Called after each epoch of training, before its evaluation."""

    def _at_run(self, logs: Logs = None) -> None:
        """Called at that end of a run."""

    def _at_batch(self, step: int, logs: Logs = None) -> None:
        """Called at that end of a batch."""

    on_train_begin = on_train_end = on_eval_begin = on_eval_end = on_predict_begin = on_predict_end = _at_run
    on_train_batch_begin = on_eval_batch_begin = on_predict_batch_begin = _at_batch
    on_train_batch_end = on_eval_batch_end = on_predict_batch_end = _at_batch


class ProgBarLogger(Callback):
    """Prints the loss and the metrics every `log_freq` steps: in one bar if `verbose` is 1, and line by line if 2."""

    def __init__(self, log_freq: int = 1, verbose: int = 2) -> None:
        self.log_freq, self.verbose = log_freq, verbose if get_rank() == 0 else 0

    def _start(self, title: str, steps: int | None) -> None:
        self._steps, self._done, self._samples, self._since = steps, 0, 0, time.perf_counter()
        if self.verbose:
            print(title)

    def _advance(self, step: int, logs: Logs = None) -> None:
        self._done, self._samples = step + 1, self._samples + logs.get("batch_size", 1)
        if self._done % self.log_freq == 0:
            self._show(logs)

    def _finish(self, logs: Logs, mode: str = "") -> None:
        if self._done % self.log_freq:
            self._show(logs)
        if self.verbose == 1:
            print()
        if self.verbose and mode:
            print(f"{mode} samples: {self._samples}")

    def _show(self, logs: Logs) -> None:
        place = f"step {self._done:{len(str(self._steps))}}/{self._steps}" if self._steps else f"step {self._done}"
        if self.verbose == 1 and self._steps:
            place += f" [{'=' * (30 * self._done // self._steps):.<30}]"
        figures = [f"{name}: {_spelt(logs[name])}" for name in self.params.get("metrics", ()) if name in logs]
        line = " - ".join([place, *figures, f"{1e3 * (time.perf_counter() - self._since) / self._done:.0f}ms/step"])
        if self.verbose:
            print(f"\r{line}" if self.verbose == 1 else line, end="" if self.verbose == 1 else "\n", flush=True)

    def on_epoch_begin(self, epoch: int, logs: Logs = None) -> None:
        self._start(f"Epoch {epoch + 1}/{self.params['epochs']}", self.params["steps"])

    def on_epoch_end(self, epoch: int, logs: Logs = None) -> None:
        self._finish(logs)

    def on_eval_begin(self, logs: Logs = None) -> None:
        self._start("Eval begin...", logs["steps"])

    def on_eval_end(self, logs: Logs = None) -> None:
        self._finish(logs, "Eval")

    def on_predict_begin(self, logs: Logs = None) -> None:
        self._start("Predict begin...", logs["steps"])

    def on_predict_end(self, logs: Logs = None) -> None:
        self._finish(logs, "Predict")

    on_train_batch_end = on_eval_batch_end = on_predict_batch_end = _advance


def _spelt(value: Any) -> str:
    return " ".join(f"{each:.4f}" if abs(each) > 1e-3 else f"{each:.4e}" for each in np.ravel(value))


class ModelCheckpoint(Callback):
    """Saves the weights and the optimizer's state as `final`, and under its number every `save_freq` epochs."""

    def __init__(self, save_freq: int = 1, save_dir: str | None = None) -> None:
        self.save_freq, self.save_dir = save_freq, save_dir

    def on_epoch_end(self, epoch: int, logs: Logs = None) -> None:
        if epoch % self.save_freq == 0:
            self._save(str(epoch))

    def on_train_end(self, logs: Logs = None) -> None:
        self._save("final")

    def _save(self, name: str) -> None:
        if self.save_dir and get_rank() == 0:
            self.model.save(path := os.path.join(self.save_dir, name))
            print(f"save checkpoint at {os.path.abspath(path)}")


class LRScheduler(Callback):
    """Steps the optimizer's scheduler after each batch, or after each epoch."""

    def __init__(self, by_step: bool = True, by_epoch: bool = False) -> None:
        if by_step and by_epoch:
            raise InvalidArgument("only one of by_step and by_epoch may be True")
        self.by_step, self.by_epoch = by_step, by_epoch

    def on_epoch_end(self, epoch: int, logs: Logs = None) -> None:
        self._step(self.by_epoch)

    def on_train_batch_end(self, step: int, logs: Logs = None) -> None:
        self._step(self.by_step)

    def _step(self, is_due: bool) -> None:
        if is_due and isinstance(schedule := getattr(self.model._optimizer, "_learning_rate", None), lr.LRScheduler):
            schedule.step()


class _Watching(Callback):
    """Counts the evaluations since `monitor` last improved by more than `min_delta`."""

    def __init__(self, monitor: str, mode: str, min_delta: float, baseline: float | None = None) -> None:
        if mode not in ("auto", "min", "max"):
            raise InvalidArgument(f"mode must be auto, min or max, got {mode!r}")
        self.monitor, self.min_delta, self.baseline = monitor, abs(min_delta), baseline
        self._sign = 1 if mode == "max" or (mode == "auto" and "acc" in monitor) else -1
        self.on_train_begin()

    def on_train_begin(self, logs: Logs = None) -> None:
        self.best_value, self.wait_epoch = -self._sign * np.inf if self.baseline is None else self.baseline, 0

    def _improved(self, logs: Logs) -> bool | None:
        if self.monitor not in (logs or ()):
            warnings.warn(f"{type(self).__name__} watches {self.monitor!r}, which is not in {logs}", stacklevel=2)
            return None
        value = np.ravel(logs[self.monitor])[0]
        improved = bool(self._sign * (value - self.best_value) > self.min_delta)
        self.best_value, self.wait_epoch = (value, 0) if improved else (self.best_value, self.wait_epoch + 1)
        return improved


class EarlyStopping(_Watching):
    """Ends training after `patience` evaluations without improvement. It saves the best one in `fit`'s `save_dir`."""

    save_dir: str | None = None

    def __init__(
        self,
        monitor: str = "loss",
        mode: str = "auto",
        patience: int = 0,
        verbose: int = 1,
        min_delta: float = 0,
        baseline: float | None = None,
        save_best_model: bool = True,
    ) -> None:
        super().__init__(monitor, mode, min_delta, baseline)
        self.patience, self.verbose, self.save_best_model, self.stopped_epoch = patience, verbose, save_best_model, 0

    def on_eval_end(self, logs: Logs = None) -> None:
        if (improved := self._improved(logs)) is None:
            return
        if improved and self.save_best_model and self.save_dir:
            self.model.save(os.path.join(self.save_dir, "best_model"))
        self.stopped_epoch += 1
        if self.wait_epoch >= self.patience:
            self.model.stop_training = True
            if self.verbose:
                print(f"Epoch {self.stopped_epoch}: Early stopping.")


class ReduceLROnPlateau(_Watching):
    """Multiplies the learning rate by `factor` after `patience` evaluations without improvement, and then rests."""

    def __init__(
        self,
        monitor: str = "loss",
        factor: float = 0.1,
        patience: int = 10,
        verbose: int = 1,
        mode: str = "auto",
        min_delta: float = 1e-4,
        cooldown: int = 0,
        min_lr: float = 0,
    ) -> None:
        if factor >= 1:
            raise InvalidArgument(f"factor must be below 1, got {factor}")
        super().__init__(monitor, mode, min_delta)
        self.factor, self.patience, self.verbose, self.min_lr = factor, patience, verbose, min_lr
        self.cooldown, self.cooldown_counter = cooldown, 0

    def in_cooldown(self) -> bool:
        """Whether it is resting."""
        return self.cooldown_counter > 0

    def on_eval_end(self, logs: Logs = None) -> None:
        if self.in_cooldown():
            self.cooldown_counter, self.wait_epoch = self.cooldown_counter - 1, 0
        if self._improved(logs) is not False or self.in_cooldown() or self.wait_epoch < self.patience:
            return
        if (rate := self.model._optimizer.get_lr()) > self.min_lr:
            self.model._optimizer.set_lr(rate := float(max(rate * self.factor, self.min_lr)))
            self.cooldown_counter, self.wait_epoch = self.cooldown, 0
            if self.verbose:
                print(f"ReduceLROnPlateau reducing learning rate to {rate}.")


class _Logging(Callback):
    """Hands each training step's figures, and each evaluation's, to `_log`."""

    _log: Any
    _step = _epoch = 0

    def _report(self, mode: str, step: int, logs: Logs) -> None:
        if get_rank() == 0:
            self._log({f"{mode}/{k}": float(np.ravel(logs[k])[0]) for k in self.params["metrics"] if k in logs}, step)

    def on_epoch_begin(self, epoch: int, logs: Logs = None) -> None:
        self._epoch = epoch

    def on_train_batch_end(self, step: int, logs: Logs = None) -> None:
        self._step += 1
        self._report("train", self._step, logs)

    def on_eval_end(self, logs: Logs = None) -> None:
        self._report("eval", self._epoch, logs)


class VisualDL(_Logging):
    """Writes the loss and the metrics to `log_dir`. It needs the `visualdl` package."""

    def __init__(self, log_dir: str) -> None:
        self.log_dir = log_dir
        self._writer: Any = None

    def _log(self, figures: dict[str, float], step: int) -> None:
        from visualdl import LogWriter

        self._writer = self._writer or LogWriter(self.log_dir)
        for tag, value in figures.items():
            self._writer.add_scalar(tag=tag, step=step, value=value)
        self._writer.flush()


class WandbCallback(_Logging):
    """Sends the loss and the metrics to Weights & Biases. The arguments go to `wandb.init`, unless a run is open."""

    def __init__(
        self,
        project: str | None = None,
        entity: str | None = None,
        name: str | None = None,
        dir: str | None = None,
        mode: str | None = None,
        job_type: str | None = None,
        **kwargs: Any,
    ) -> None:
        import wandb

        options = {"project": project, "entity": entity, "name": name, "dir": dir, "mode": mode, "job_type": job_type}
        self.run: Any = (wandb.run or wandb.init(**options, **kwargs)) if get_rank() == 0 else None

    def _log(self, figures: dict[str, float], step: int) -> None:
        self.run.log(figures | {"train/step": self._step, "epoch": self._epoch})
