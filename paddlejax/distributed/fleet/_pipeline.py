"""Runs micro-batches through the stages of a `PipelineLayer`."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator, Sequence
from typing import Any

from paddlejax._core.errors import InvalidArgument, InvalidType
from paddlejax._eager import tape
from paddlejax._eager.modes import no_grad
from paddlejax._eager.tensor import Tensor
from paddlejax.amp import GradScaler
from paddlejax.distributed.fleet._stages import PipelineLayer
from paddlejax.distributed.fleet._strategy import DistributedStrategy
from paddlejax.distributed.fleet._topology import HybridCommunicateGroup
from paddlejax.distributed.fleet._transfers import Parcel, exchange, from_last, items_in
from paddlejax.distributed.fleet._wrappers import TensorParallel
from paddlejax.nn import Layer
from paddlejax.optimizer import Optimizer
from paddlejax.optimizer.lr import LRScheduler
from paddlejax.tensor import stack

Data = Sequence[object] | Iterator[Sequence[object]]  # Inputs and labels, of a batch or of each micro-batch in turn.


class PipelineParallel(TensorParallel):
    """Trains a `PipelineLayer` on batches of `accumulate_steps` micro-batches of `micro_batch_size` samples.

    `data` is `[inputs, labels]`, or an iterator of such a pair for each micro-batch. Either part is a tensor, a list
    with an item for each micro-batch, or a tuple or dict of those. Only the first and last stages read it.
    """

    _layers: PipelineLayer
    _dp_comm_overlap = _sharding_comm_overlap = False  # Trainers ask.

    def __init__(self, layers: Layer, hcg: HybridCommunicateGroup, strategy: DistributedStrategy) -> None:
        if not isinstance(layers, PipelineLayer):
            raise InvalidType(f"with a pp_degree, the model must be a PipelineLayer, got a {type(layers).__name__}")
        super().__init__(layers, hcg, strategy)
        self.pp_group = hcg.get_pipe_parallel_group()
        self.stage_id, self.num_stages = self.pp_group.rank, self.pp_group.nranks
        self.accumulate_steps = strategy.pipeline_configs["accumulate_steps"]
        self.micro_batch_size = strategy.pipeline_configs["micro_batch_size"]

    def is_pipeline_first_stage(self) -> bool:
        """Whether this rank reads the inputs."""
        return self.stage_id == 0

    def is_pipeline_last_stage(self) -> bool:
        """Whether this rank computes the loss."""
        return self.stage_id == self.num_stages - 1

    def train_batch(
        self,
        data: Data,
        optimizer: Optimizer,
        lr_scheduler: LRScheduler | None = None,
        scaler: GradScaler | None = None,
        loss_fn_idx: int = 0,
    ) -> Parcel:
        """One step of the optimizer and the scheduler. Every stage returns the mean of the micro-batches' losses."""
        loss = self._train(self._prepare_training(data), scaler, loss_fn_idx, self.accumulate_steps)
        if scaler is None:
            optimizer.step()
        else:
            scaler.minimize(optimizer, loss)
        optimizer.clear_grad()
        if lr_scheduler is not None:
            lr_scheduler.step()
        return loss

    def _prepare_training(self, data: Data, optimizer: object = None, lr_scheduler: object = None) -> Data:
        self._layers.train()
        return data

    def forward_backward_pipeline(self, data: Data, scaler: GradScaler | None = None) -> Parcel:
        """The gradients and the mean loss, without a step. `delay_scale_loss` gives the gradients of the sum."""
        is_delayed = self._strategy.hybrid_configs["pp_configs"].delay_scale_loss
        return self._train(data, scaler, 0, 1 if is_delayed else self.accumulate_steps)

    def eval_batch(self, data: Data, compute_loss: bool = False, loss_fn_idx: int = 0) -> Parcel | list[Parcel]:
        """The mean loss, on every stage, or without `compute_loss` this stage's output for each micro-batch."""
        self._layers.eval()
        outputs = []
        with no_grad():
            for pair in self._micro_batches(data):
                output = self._forward(self._exchange(-1, receives=True), pair, loss_fn_idx if compute_loss else None)
                self._exchange(+1, output)
                outputs.append(output if self.is_pipeline_last_stage() or not compute_loss else None)
        return self._mean(outputs) if compute_loss else outputs

    def _train(self, data: Data, scaler: GradScaler | None, loss_fn_idx: int, divisor: int) -> Parcel:
        """One forward, one backward: a stage holds a micro-batch for itself and for each later stage, and no more."""
        count, losses = self.accumulate_steps, list[Parcel]()
        ahead = min(self.num_stages - self.stage_id - 1, count)
        pending = deque[tuple[Parcel, Parcel]]()
        earlier = [(weight, weight._grad) for weight, _ in self._layers._tied]  # These have been summed already.
        for weight, _ in earlier:
            weight._grad = None

        def backward(gradients: Parcel) -> list[Tensor | None]:
            received, output = pending.popleft()
            if self.is_pipeline_last_stage():
                assert isinstance(output, Tensor)
                losses.append(output.detach())
                tape.backward([(scaler.scale(output) if scaler else output) / divisor], [None], retain=False)
            elif pairs := [
                (x, g) for x, g in zip(items_in(output), items_in(gradients)) if x is not None and g is not None
            ]:
                tape.backward([x for x, _ in pairs], [g for _, g in pairs], retain=False)
            return [None if each is None else each._grad for each in items_in(received)]

        received = self._exchange(-1, receives=True)
        for index, pair in enumerate(self._micro_batches(data)):
            output, has_more = self._forward(received, pair, loss_fn_idx), index + 1 < count
            pending.append((received, output))
            if index < ahead:
                self._exchange(+1, output)
                received = self._exchange(-1, receives=has_more)
            else:
                gradients = backward(self._exchange(+1, output, receives=True))
                received = self._exchange(-1, gradients, receives=has_more)
        while pending:
            self._exchange(-1, backward(self._exchange(+1, receives=True)))
        self._layers.allreduce_shared_weight_gradients()
        for weight, gradient in earlier:
            if gradient is not None:
                tape.accumulate(weight, gradient)
        return self._mean(losses)

    def _exchange(self, direction: int, *outgoing: Parcel, receives: bool = False) -> Parcel:
        """With the next stage or the one before, if there is one."""
        if not 0 <= (stage := self.stage_id + direction) < self.num_stages:
            return None
        return exchange(self.pp_group.ranks[stage], self.pp_group, outgoing, receives)

    def _forward(self, received: Parcel, pair: Sequence[object], loss_fn_idx: int | None) -> Parcel:
        output = self._layers(pair[0] if self.is_pipeline_first_stage() else _writable(received))
        if loss_fn_idx is None or not self.is_pipeline_last_stage():
            return output
        if loss_fn_idx >= len(self._layers._loss_fn) or (loss_fn := self._layers._loss_fn[loss_fn_idx]) is None:
            raise InvalidArgument(f"the PipelineLayer has no loss_fn number {loss_fn_idx}")
        if not isinstance(loss := loss_fn(output, pair[1]), Tensor):
            raise InvalidType(f"loss_fn must return a Tensor, got a {type(loss).__name__}")
        return loss

    def _mean(self, losses: Sequence[Parcel]) -> Parcel:
        own = [each.astype("float32") for each in losses if isinstance(each, Tensor)]
        return from_last(stack(own).mean(0) if own else None, self.pp_group)

    def _micro_batches(self, data: Data) -> Iterator[Sequence[object]]:
        needs = self.is_pipeline_first_stage(), self.is_pipeline_last_stage()
        if any(needs) and not isinstance(data, Iterator) and len(data) != 2:
            raise InvalidArgument(f"data must be [inputs, labels], got {len(data)} items")
        for index in range(self.accumulate_steps):
            if isinstance(data, Iterator):
                yield next(data)
            else:
                yield [self._cut(data[part], index) if needed else None for part, needed in enumerate(needs)]

    def _cut(self, batch: Any, index: int) -> object:
        if batch is None:
            return None
        if isinstance(batch, dict):
            return {key: self._cut(each, index) for key, each in batch.items()}
        if isinstance(batch, tuple):
            return tuple(self._cut(each, index) for each in batch)
        size = 1 if isinstance(batch, list) else self.micro_batch_size
        if len(batch) != size * self.accumulate_steps:
            raise InvalidArgument(f"{len(batch)} items are not {self.accumulate_steps} micro-batches of {size}")
        return batch[index] if isinstance(batch, list) else batch[index * size : (index + 1) * size]


def _writable(parcel: Parcel) -> Parcel:
    """Copies, since a layer may change its input in place, which a leaf of the tape refuses."""
    items = [None if each is None else each.clone() for each in items_in(parcel)]
    if isinstance(parcel, dict):
        return dict(zip(parcel, items))
    return items if isinstance(parcel, list) else tuple(items) if isinstance(parcel, tuple) else items[0]
