"""What a Paddle optimizer does to each of its parameters, as the source of optax transformations."""

from __future__ import annotations

import copy
from collections.abc import Iterator
from typing import NamedTuple

from paddlejax import nn
from paddlejax import optimizer as rules
from paddlejax._core.errors import InvalidType, Unimplemented
from paddlejax._eager.tensor import Tensor
from paddlejax.interop._optax.text import call
from paddlejax.optimizer import Optimizer
from paddlejax.optimizer._base import _STAGES
from paddlejax.regularizer import L1Decay, L2Decay

_METHODS = (
    *_STAGES,
    *("_prepared", "_clipped", "append_regularization_ops", "_create_regularization_of_grad"),
    *("_updated", "_create_param_lr", "get_lr"),
)


class Rule(NamedTuple):
    """An update rule. `{decay}` in its steps stands for the arguments of a decoupled weight decay."""

    steps: tuple[str, ...]
    decay: float = 0.0


class Recipe(NamedTuple):
    """One parameter's treatment, in order. An empty string does nothing."""

    clip: str
    clip_group: int  # Parameters share a global norm only within their group.
    l1: str
    rescale: str
    l2: str
    has_master: bool
    rule: Rule
    factor: float  # Of the learning rate.

    @property
    def needs_whole_tensor(self) -> bool:
        return self.clip.startswith("clip_each_norm") or self.rule.steps[0].startswith("optax.lamb")


def trained(optimizer: Optimizer) -> Iterator[tuple[Tensor, Optimizer, int]]:
    """Each parameter that moves, with a copy of the optimizer that has its group's settings, and the group's number."""
    for number, group in enumerate(optimizer._groups()):
        view = copy.copy(optimizer)
        if isinstance(settings := view._in_group([], group), dict):
            view._update_param_group(settings)
            view._grad_clip = settings["grad_clip"]
        yield from ((each, view, number) for each in group["params"] if not each.stop_gradient)


def recipes_of(optimizer: Optimizer) -> dict[int, Recipe]:
    """The recipes by the `id` of their parameters."""
    if not isinstance(optimizer, Optimizer):
        raise InvalidType(f"expected a Paddle optimizer, got {type(optimizer).__name__}")
    name = type(optimizer).__name__
    kind = next((each for each in type(optimizer).__mro__ if each.__module__ == rules.SGD.__module__), None)
    if kind is None:
        raise Unimplemented(f"{name} as an optax transformation")
    for method in _METHODS:
        if getattr(getattr(optimizer, method), "__func__", None) is not getattr(kind, method):
            raise Unimplemented(f"{name} as an optax transformation, since it has its own {method}")
    if isinstance(optimizer._learning_rate, Tensor):
        raise Unimplemented("a Tensor as the learning rate of an optax transformation")
    return {id(parameter): _recipe(view, parameter, group) for parameter, view, group in trained(optimizer)}


def _recipe(optimizer: Optimizer, parameter: Tensor, group: int) -> Recipe:
    clip = _clip(optimizer._grad_clip) if getattr(parameter, "need_clip", True) else ""
    decay = getattr(parameter, "regularizer", None) or optimizer.regularization
    if decay is not None and type(decay) not in (L1Decay, L2Decay):
        raise Unimplemented(f"the regularizer {type(decay).__name__} as an optax transformation")
    coefficient = float(decay._coeff) if decay else 0.0
    rescale = float(getattr(optimizer, "_rescale_grad", 1))
    factor = (getattr(parameter, "optimize_attr", None) or {}).get("learning_rate", 1.0)
    if ratio := getattr(optimizer, "_lr_ratio", None):
        factor *= float(ratio(parameter))
    return Recipe(
        clip=clip,
        clip_group=group if "global" in clip else 0,
        l1=call("add_l1_decay", coefficient) if coefficient and type(decay) is L1Decay else "",
        rescale=call("optax.scale", rescale) if rescale != 1 else "",
        l2=call("optax.add_decayed_weights", coefficient) if coefficient and type(decay) is L2Decay else "",
        has_master=optimizer._multi_precision and parameter._dtype.itemsize == 2,
        rule=_rule(optimizer, parameter),
        factor=1.0 if isinstance(optimizer, rules.Rprop) else float(factor),
    )


def _clip(clip: object) -> str:
    match clip if type(clip).__module__ == nn.ClipGradByValue.__module__ else None:
        case nn.ClipGradByValue(min=low, max=high):
            return call("optax.clip", high) if low == -high else call("clip_between", low, high)
        case nn.ClipGradByNorm(clip_norm=limit):
            return call("clip_each_norm", limit)
        case nn.ClipGradByGlobalNorm(clip_norm=limit):
            return call("optax.clip_by_global_norm", limit)
    if clip is not None:
        raise Unimplemented(f"the gradient clip {type(clip).__name__} as an optax transformation")
    return ""


def _rule(optimizer: Optimizer, parameter: Tensor) -> Rule:
    settings = optimizer._settings(parameter)
    if any(isinstance(each, Tensor) for each in settings):
        raise Unimplemented("a Tensor as a setting of an optax transformation: give the optimizer a number")
    if getattr(optimizer, "_lazy_mode", False):
        raise Unimplemented("lazy_mode in an optax transformation, whose gradients are dense")
    numbers = [float(each) for each in settings]
    rate = "schedule" if isinstance(optimizer._learning_rate, rules.lr.LRScheduler) else optimizer.get_lr()
    moments, descend = dict(zip(("b1", "b2", "eps"), numbers)), call("optax.scale_by_learning_rate", rate)
    adam = call("optax.adam", rate, **moments)
    match optimizer:
        case rules.Momentum():
            return Rule((call("optax.sgd", rate, momentum=numbers[0], nesterov=optimizer._use_nesterov or None),))
        case rules.AdamW(_amsgrad=True):
            return Rule(
                (call("scale_by_amsgrad", **moments), "optax.add_decayed_weights({decay})", descend), numbers[3]
            )
        case rules.Adam(_amsgrad=True):
            return Rule((call("scale_by_amsgrad", **moments), descend))
        case rules.AdamW():
            return Rule((call("optax.adamw", rate, **moments)[:-1] + ", {decay})",), numbers[3])
        case rules.Lamb() if optimizer.always_adapt or numbers[3] > 0:
            return Rule((call("optax.lamb", rate, **moments)[:-1] + ", {decay})",), numbers[3])
        case rules.Adam() | rules.Lamb():
            return Rule((adam,))
        case rules.Adamax():
            return Rule((call("scale_by_adamax", **moments), descend))
        case rules.NAdam():
            return Rule((call("scale_by_nadam", **moments, momentum_decay=numbers[3]), descend))
        case rules.RAdam():
            return Rule((call("scale_by_radam", **moments), descend))
        case rules.Adagrad():
            return Rule((call("scale_by_adagrad", numbers[0], float(optimizer.initial_accumulator_value)), descend))
        case rules.Adadelta():
            return Rule((call("optax.adadelta", rate, rho=numbers[1], eps=numbers[0]),))
        case rules.RMSProp():
            options = {"momentum": numbers[2] or None, "centered": optimizer._centered or None}
            return Rule((call("optax.rmsprop", rate, decay=numbers[0], eps=numbers[1], **options),))
        case rules.Rprop():
            return Rule((call("rprop", optimizer.get_lr(), *numbers),))
        case rules.ASGD():
            return Rule((call("average_recent", optimizer._batch_num), descend))
    return Rule((call("optax.sgd", rate),))
