"""Paddle's optimizers, with its update rules and the keys of its checkpoints."""

from paddlejax.optimizer import lr
from paddlejax.optimizer._base import Optimizer
from paddlejax.optimizer._lbfgs import LBFGS
from paddlejax.optimizer._rules import (
    ASGD,
    SGD,
    Adadelta,
    Adagrad,
    Adam,
    Adamax,
    AdamW,
    Lamb,
    Momentum,
    NAdam,
    RAdam,
    RMSProp,
    Rprop,
)

__all__ = [
    "ASGD",
    "LBFGS",
    "SGD",
    "Adadelta",
    "Adagrad",
    "Adam",
    "AdamW",
    "Adamax",
    "Lamb",
    "Momentum",
    "NAdam",
    "Optimizer",
    "RAdam",
    "RMSProp",
    "Rprop",
    "lr",
]
