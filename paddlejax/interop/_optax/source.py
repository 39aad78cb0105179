"""Writes an optimizer as a chain of optax transformations, each masked to the parameters that it concerns."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

import optax

from paddlejax._core.errors import InvalidArgument
from paddlejax.interop._optax import state, text
from paddlejax.interop._optax.patterns import mask_source
from paddlejax.interop._optax.schedules import schedule_lines
from paddlejax.interop._optax.state import Leaf
from paddlejax.interop._optax.text import call
from paddlejax.optimizer import Optimizer, Rprop
from paddlejax.optimizer.lr import LRScheduler

Key = TypeVar("Key", bound=Hashable)


@dataclass(frozen=True)
class OptimizerSource:
    """`text` is a module whose `make_optimizer()` starts afresh."""

    text: str
    _leaves: Mapping[str, Leaf]
    _position: int

    def build(self) -> optax.GradientTransformation:
        """What the text's `make_optimizer()` gives."""
        scope: dict[str, Callable[[], optax.GradientTransformation]] = {}
        exec(compile(self.text, "<optimizer>", "exec"), scope)
        return scope["make_optimizer"]()

    def resumed(self, tx: optax.GradientTransformation, params: optax.Params) -> optax.OptState:
        """The state of `tx`, which `make_optimizer()` gave, at the point that Paddle's optimizer had reached."""
        return state.resumed(tx.init(params), self._leaves, self._position)


def preamble(optimizer: Optimizer, steps_per_epoch: int) -> list[str]:
    """The statements that define the schedule, if there is one."""
    if not isinstance(steps_per_epoch, int) or steps_per_epoch < 1:
        raise InvalidArgument(f"steps_per_epoch must be a positive integer, got {steps_per_epoch!r}")
    rate = optimizer._learning_rate
    if not isinstance(rate, LRScheduler) or isinstance(optimizer, Rprop):  # Rprop reads its rate once.
        return []
    return schedule_lines(rate, steps_per_epoch)


def written(optimizer: Optimizer, moving: Sequence[Leaf], paths: Sequence[str], per_epoch: int) -> OptimizerSource:
    """The source for a port with these `paths`, of which only the `moving` ones are trained."""
    leaves = {leaf.place.path: leaf for leaf in moving}
    if not leaves:
        raise InvalidArgument("the optimizer trains none of the model's parameters")
    if shared := [leaf.place.path for leaf in moving if leaves[leaf.place.path] is not leaf]:
        raise InvalidArgument(f"{shared[0]} stands for several parameters, which the optimizer trains apart")
    steps = _masked(_steps(leaves), list(leaves), paths)
    if frozen := [path for path in paths if path not in leaves]:
        steps += _masked(["optax.set_to_zero()"], frozen, paths)
    body = preamble(optimizer, per_epoch) + text.statement("return ", _chain(steps))
    # Only the rule's own count can tell how far the epoch has come.
    epoch, taken = getattr(optimizer._learning_rate, "last_epoch", 0), max(x.progress.steps for x in leaves.values())
    return OptimizerSource(text.module(body), leaves, taken if taken // per_epoch == epoch else epoch * per_epoch)


def _steps(leaves: Mapping[str, Leaf]) -> list[str]:
    steps, paths = [], list(leaves)
    for (clip, _), chosen in _grouped(leaves, lambda leaf: (leaf.recipe.clip, leaf.recipe.clip_group)).items():
        steps += _masked([clip], chosen, paths)
    for has_master, chosen in _grouped(leaves, lambda leaf: leaf.recipe.has_master).items():
        descent = _descent({path: leaves[path] for path in chosen})
        steps += _masked([call("with_master_weights", _chain(descent))] if has_master else descent, chosen, paths)
    return steps


def _descent(leaves: Mapping[str, Leaf]) -> list[str]:
    steps, paths = [], list(leaves)
    for stage in "l1", "rescale", "l2":
        for step in dict.fromkeys(getattr(leaf.recipe, stage) for leaf in leaves.values()):
            steps += _masked([step], [path for path in paths if getattr(leaves[path].recipe, stage) == step], paths)
    # optax has one count for a rule, so parameters that have taken fewer steps get a rule of their own.
    for (rule, _), chosen in _grouped(leaves, lambda leaf: (leaf.recipe.rule.steps, leaf.progress.steps)).items():
        by_decay = _grouped({path: leaves[path] for path in chosen}, lambda leaf: leaf.recipe.rule.decay)
        spared = by_decay.pop(0.0, []) if len(by_decay) > 1 else []
        for decay, decaying in by_decay.items():
            mask = mask_source(decaying, decaying + spared)
            arguments = f"weight_decay={decay}" + f", mask={mask}" * bool(mask)
            steps += _masked([step.format(decay=arguments) for step in rule], decaying + spared, paths)
            spared = []
    for factor, chosen in _grouped(leaves, lambda leaf: leaf.recipe.factor).items():
        steps += _masked([call("optax.scale", factor)] * (factor != 1), chosen, paths)
    return steps


def _grouped(leaves: Mapping[str, Leaf], key: Callable[[Leaf], Key]) -> dict[Key, list[str]]:
    groups = defaultdict(list)
    for path, leaf in leaves.items():
        groups[key(leaf)].append(path)
    return groups


def _masked(steps: list[str], chosen: Sequence[str], among: Sequence[str]) -> list[str]:
    """`steps` for the `chosen` paths alone. The other updates pass as they are."""
    if not any(steps):
        return []
    return [call("optax.masked", _chain(steps), mask)] if (mask := mask_source(chosen, among)) else steps


def _chain(steps: list[str]) -> str:
    return steps[0] if len(steps) == 1 else call("optax.chain", *steps)
