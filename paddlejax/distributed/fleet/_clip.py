"""Clipping by the norm of gradients of which each rank has a part."""

from __future__ import annotations

from paddlejax._core.errors import Unimplemented
from paddlejax._eager.tensor import Tensor
from paddlejax.distributed._groups import Group
from paddlejax.distributed.fleet._mp_ops import summed
from paddlejax.distributed.fleet._topology import group_along
from paddlejax.distributed.fleet._wrappers import is_split
from paddlejax.nn.clip import ClipGradBase, ClipGradByGlobalNorm, ClipGradByNorm, ClipGradByValue, _Pairs
from paddlejax.optimizer import Optimizer
from paddlejax.tensor import stack, zeros


class HybridParallelClipGrad(ClipGradBase):
    """Gives what `clip` would in one process, for gradients that are split over `shards` and fleet's other axes."""

    def __init__(self, clip: ClipGradByGlobalNorm | ClipGradByNorm, shards: Group) -> None:
        self._inner, self._is_joint = clip, isinstance(clip, ClipGradByGlobalNorm)
        self._model = group_along("model")
        self._groups = [shards, self._model, *[group_along("pipe")] * self._is_joint]

    @property
    def clip_norm(self) -> float:
        """The largest norm that it lets through."""
        return self._inner.clip_norm

    def _counts_here(self, parameter: Tensor) -> bool:
        """Of the copies of one weight, only the first adds to a norm."""
        is_first_stage = not self._is_joint or getattr(parameter, "is_firstly_shared", True)
        return is_first_stage and (is_split(parameter) or self._model.rank == 0)

    def _dygraph_clip(self, params_grads: _Pairs) -> _Pairs:
        grads = {parameter: grad for parameter, grad in params_grads if grad is not None}
        chosen = [each for each in grads if getattr(each, "need_clip", True)]
        nothing = zeros([], "float32")  # A rank with nothing to clip still takes part.
        own = [grads[p].astype("float32").square().sum() if self._counts_here(p) else nothing for p in chosen]
        squares = stack([*own, nothing])
        squares = squares.sum(keepdim=True) if self._is_joint else squares
        for group in self._groups:
            squares = summed(squares, group) if group.nranks > 1 else squares
        factors = (self.clip_norm / squares.sqrt().clip(min=self.clip_norm)).unbind()
        for index, parameter in enumerate(chosen):
            grad = grads[parameter]
            grads[parameter] = (grad * factors[0 if self._is_joint else index]).astype(grad.dtype)
        return list(grads.items())


def clip_across_ranks(optimizer: Optimizer, shards: Group) -> None:
    """Replace the optimizer's clips, and those of its groups, with ones that see all ranks' gradients."""

    def replaced(clip: ClipGradBase | None) -> ClipGradBase | None:
        clip = clip._inner if isinstance(clip, HybridParallelClipGrad) else clip
        is_ours = getattr(type(clip), "_dygraph_clip", None) is ClipGradBase._dygraph_clip
        if is_ours and isinstance(clip, (ClipGradByGlobalNorm, ClipGradByNorm)):
            return HybridParallelClipGrad(clip, shards)
        if clip is None or (is_ours and isinstance(clip, ClipGradByValue)):
            return clip
        raise Unimplemented(f"{type(clip).__name__} on gradients that are split over ranks; use an nn.ClipGradBy class")

    optimizer._grad_clip = replaced(optimizer._grad_clip)
    for group in optimizer._groups():
        if "grad_clip" in group:
            group["grad_clip"] = replaced(group["grad_clip"])
